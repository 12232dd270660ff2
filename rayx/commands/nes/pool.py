"""`--pool`: an earlier run's trainings."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from rayx.analysis.uncertainty import FROM_FEATURES
from rayx.core.errors import InputError
from rayx.core.feedback import notice
from rayx.core.summary import strict_json
from rayx.data import Preprocess
from rayx.nas.product import Product
from rayx.nas.recipes import Recipe
from rayx.nas.training import Trainer, Training
from rayx.runs import Record, layout
from rayx.settings import InputSettings, RecipeSettings, flag

_INHERITED = {*RecipeSettings.model_fields, *InputSettings.model_fields, "final"} - {"samples"}


class TrainingPool:
    def __init__(self, where: str | Path) -> None:
        self._name, self._record = f"--pool {where}", Record(where)
        if self._record.kind != "nes":
            raise InputError(
                f"{self._name} is a run of `rayx {self._record.kind}`, not of `rayx nes`."
            )
        self.search = self._record.about.search
        self._rows = [row for row in self._record.rows if "failure" not in row]
        if not self._rows:
            raise InputError(f"{self._name} holds no finished training.")

    def defaults(self) -> dict[str, Any]:
        """The earlier run's settings, which stand in for those that the user does not give."""
        settings = self._record.about.settings
        own = {key: value for key, value in settings.items() if key in _INHERITED}
        return own | {key: settings[key] for key in ("budget", "ensemble_size")}

    def open_for(self, trainer: Trainer, space: str) -> list[str]:
        """The pool's cells, once they are seen to have been trained as `trainer` would do it."""
        manifest = self._record.about
        if self.search["space"] != space:
            raise InputError(f"{self._name} searched {self.search['space']}. Give that as --space.")
        for name, split in manifest.data.splits.items():
            if trainer.splits[name].fingerprint != split.fingerprint:
                raise InputError(
                    f"{self._name} used other {name} data. Give the same --data, --val, --test, "
                    "--split-seed and --val-samples."
                )
        earlier = asdict(Preprocess(**manifest.model.preprocess))
        for key, value in strict_json(asdict(trainer.preprocess)).items():
            if key != "reorder" and value != earlier[key]:
                raise InputError(f"{self._name} used another {flag(key)}. Leave it out.")
        for key, value in asdict(trainer.proxy).items():
            if self.search["proxy"].get(key, value) != value:
                raise InputError(
                    f"{self._name} trained its proxies with {key} = {self.search['proxy'][key]}, "
                    f"not {value}. Leave that setting out, and the pool's is used."
                )
        self._trainer = trainer
        self._found = {
            (Recipe(**self.search[row["stage"]]), row["key"], row["repeat"]): row
            for row in self._rows
        }
        if manifest.settings["method"] not in ("nes-rs", "deep-ensemble", "random"):
            notice(
                "The pool's cells were chosen by a search, and are better than random ones. That "
                "flatters a baseline; `--method nes-rs` builds a neutral pool."
            )
        return [
            row["cell"] for (recipe, _, _), row in self._found.items() if recipe == trainer.proxy
        ]

    def find(self, training: Training) -> Product | None:
        recipe = self._trainer.final if training.final else self._trainer.proxy
        graph = self._trainer.space.graph(training.cell)
        row = self._found.get((recipe, graph.key, training.repeat))
        if row is None:
            return None
        if training.final and (row["stage"], row["cell"]) != ("final", training.cell):
            return None
        if row.get("stopped") is True and not training.stops_at(row["early_loss"]):
            return None
        record, trial = self._record, row["trial"]
        kept = ("early_", "stopped", "train_", "val_", "parameters", *["test_"] * training.final)
        scores, array = {key: row[key] for key in row if key.startswith(kept)}, record.task.array
        if not training.final:
            return Product(scores, {f"val_{array}": record.outputs("val").of([trial])[0]})
        ood, head = self._trainer.splits.ood, record.root / layout.head_file(trial)
        splits = ["val", "test", *(["ood"] if ood and ood.fingerprint == record.ood else [])]
        names = [f"{s}_{n}" for s in splits for n in (array, "hcm", "energy", *FROM_FEATURES)]
        arrays = {name: own[0] for name in names if len(own := record.stack(name).of([trial]))}
        weights = record.unchanged(record.weights_name(trial))
        return Product(scores, arrays, weights, head.read() if head.is_file() else None)
