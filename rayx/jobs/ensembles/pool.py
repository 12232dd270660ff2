"""`--pool`: an earlier run's trainings."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from rayx.data import Preprocess
from rayx.errors import InputError
from rayx.feedback import notice
from rayx.nas.recipes import Recipe
from rayx.nas.training import Product, Task, Training
from rayx.runs import Record, layout
from rayx.settings import InputSettings, RecipeSettings, flag
from rayx.summary import strict_json

_SCORES = ("train_loss", "val_loss", "val_accuracy", "test_loss", "test_accuracy", "parameters")
_INHERITED = {*RecipeSettings.model_fields, *InputSettings.model_fields, "final"} - {"samples"}


class Pool:
    def __init__(self, where: str | Path) -> None:
        self._name, self._record = f"--pool {where}", Record(where)
        if self._record.kind != "nes":
            raise InputError(
                f"{self._name} is a run of `rayx {self._record.kind}`, not of `rayx nes`."
            )
        self.search = self._record.manifest["search"]
        trials = self._record.trials
        self._rows = [
            row for row in trials.to_dict("records") if not isinstance(row.get("failure"), str)
        ]
        if not self._rows:
            raise InputError(f"{self._name} holds no finished training.")

    def defaults(self) -> dict[str, Any]:
        """Its settings, for those that the user does not give."""
        settings = self._record.manifest["settings"]
        own = {key: value for key, value in settings.items() if key in _INHERITED}
        return own | {key: settings[key] for key in ("budget", "ensemble_size")}

    def open_for(self, task: Task, space: str) -> list[str]:
        """Its cells, once they are seen to have been trained as `task` would train them."""
        manifest = self._record.manifest
        if self.search["space"] != space:
            raise InputError(f"{self._name} searched {self.search['space']}. Give that as --space.")
        for name, split in manifest["data"]["splits"].items():
            if task.splits[name].fingerprint != split["fingerprint"]:
                raise InputError(
                    f"{self._name} used other {name} data. Give the same --data, --val, --test, "
                    "--split-seed and --val-samples."
                )
        earlier = asdict(Preprocess(**manifest["model"]["preprocess"]))
        for key, value in strict_json(asdict(task.preprocess)).items():
            if key != "reorder" and value != earlier[key]:
                raise InputError(f"{self._name} used another {flag(key)}. Leave it out.")
        for key, value in asdict(task.proxy).items():
            if self.search["proxy"][key] != value:
                raise InputError(
                    f"{self._name} trained its proxies with {key} = {self.search['proxy'][key]}, "
                    f"not {value}. Leave that setting out, and the pool's is used."
                )
        self._task = task
        self._found = {
            (Recipe(**self.search[row["stage"]]), row["key"], row["repeat"]): row
            for row in self._rows
        }
        if manifest["settings"]["method"] not in ("nes-rs", "deep-ensemble", "random"):
            notice(
                "The pool's cells were chosen by a search, and are better than random ones. That "
                "flatters a baseline; `--method nes-rs` builds a neutral pool."
            )
        return [row["cell"] for (recipe, _, _), row in self._found.items() if recipe == task.proxy]

    def find(self, training: Training) -> Product | None:
        recipe = self._task.final if training.final else self._task.proxy
        row = self._found.get((recipe, self._task.space.graph(training.cell).key, training.repeat))
        if row is None or (
            training.final and (row["stage"], row["cell"]) != ("final", training.cell)
        ):
            return None
        record, trial = self._record, row["trial"]
        scores = {
            key: row[key] for key in _SCORES if key in row and (training.final or "test" not in key)
        }
        if not training.final:
            return Product(scores, {"val_log_probs": record.stack("val_log_probs").of([trial])[0]})
        foreign, head = self._task.splits.ood, record.root / layout.head_file(trial)
        splits = [
            "val",
            "test",
            *(["ood"] if foreign and foreign.fingerprint == record.ood else []),
        ]
        stacks = {
            f"{s}_{n}": record.stack(f"{s}_{n}").of([trial])
            for s in splits
            for n in ("log_probs", "hcm", "energy")
        }
        return Product(
            scores,
            {name: stack[0] for name, stack in stacks.items() if len(stack)},
            record.weights_file(trial).read(),
            head.read() if head.is_file() else None,
        )
