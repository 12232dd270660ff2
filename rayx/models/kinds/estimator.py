"""A fitted estimator of scikit-learn's kind, with its Pipeline; or a library's own booster."""

import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import joblib
import numpy as np
import pandas as pd
from torch import nn

from rayx.core.errors import InputError, blaming
from rayx.core.feedback import notice
from rayx.core.rule import DecisionRule
from rayx.core.user_code import PRIVATE_PREFIX
from rayx.data import sparse
from rayx.data.schema import text_of
from rayx.models.checkpoints import has_weights
from rayx.models.model import TableModel, TrainingRows
from rayx.models.movables.agreement import disagreement, network_outputs, normalised
from rayx.models.movables.movable import Form
from rayx.runs import upgrade
from rayx.tables.exports import save

_SURE, _TIE = np.log(1e-4), 1e-5
"""Below that log-probability a library's float32 has few digits left; within that logit of the
threshold, only the model's own predict() can say which side a row is on.
"""
_IMPOSSIBLE = np.log(np.finfo(float).eps)
"""Stands for the logarithm of a probability of 0, as in scikit-learn's log loss."""
_FIRST_ROWS = 4096


class Estimator(TableModel):
    def __init__(self, model: Any) -> None:
        # scikit-learn takes a second to import.
        from rayx.models.movables.chain import Chain
        from rayx.models.movables.wrappers import rule_of

        self.own, self._chain = model, Chain(model)
        chain, used = self._chain, self._chain.used_columns()
        self.name, self.task, self.continuous = chain.name, chain.task, chain.continuous
        self.takes_text, self.has_constraints = chain.takes_text, chain.has_constraints
        self.width = 1 if self.takes_text else chain.width
        self.names = None if chain.names is None else list(map(str, chain.names))
        self.columns = self.names if used is None else self.names and [self.names[n] for n in used]
        self.later_names = chain.later_names
        self.classes = None if chain.classes is None else list(map(text_of, chain.classes))
        rule = rule_of(model) or DecisionRule(chain.threshold)
        self.rule = DecisionRule(None if rule.threshold == 0.5 else rule.threshold, rule.positive)
        native = () if chain.steps else chain.suffixes
        suffixes = dict.fromkeys([*native, ".joblib", *chain.suffixes])
        self.suffixes = tuple(suffixes) if self.task else ()
        self.trains_as_network = chain.last.trains_as_network
        self._form: Form | None = None

    @classmethod
    def of(cls, given: Any) -> Self | None:
        """A tuple is a preprocessor and a model."""
        if isinstance(given, tuple):
            return cls(given) if len(given) > 1 and hasattr(given[0], "transform") else None
        predicts = hasattr(given, "predict") or hasattr(given, "predict_proba")
        predicts = predicts and not isinstance(given, nn.Module | type)
        return cls(given) if predicts or hasattr(given, "named_steps") else None

    # The model itself.

    @contextmanager
    def _on(self, cells: pd.DataFrame) -> Iterator[Any]:
        """Yields the rows in the container that the model was fitted on."""
        with (
            blaming(f"The {self.name} cannot take these rows"),
            warnings.catch_warnings(action="ignore"),
        ):
            if list(cells) == [sparse.COLUMN]:
                yield sparse.from_cells(cells[sparse.COLUMN], self.width)
            elif self.takes_text:
                yield cells.iloc[:, 0]
            elif self.names:
                yield self._chain.typed(cells.reindex(columns=self.names))
            elif self.width and not any(kind == "category" for kind in cells.dtypes):
                yield cells.to_numpy()
            else:
                yield cells

    def outputs(self, rows: pd.DataFrame) -> np.ndarray:
        with self._on(rows) as x:
            found = normalised(self._chain.outputs(self.own, x), self.task)
        if self.task not in ("classification", "multilabel"):
            return found
        return np.nan_to_num(found, nan=np.nan, posinf=-_IMPOSSIBLE, neginf=_IMPOSSIBLE)

    def _decisions(self, cells: pd.DataFrame) -> np.ndarray | None:
        with self._on(cells) as x:
            return self._chain.decisions(self.own, x)

    def check_rule(self, cells: pd.DataFrame) -> None:
        if (own := self._decisions(cells)) is None:
            return
        outputs = self.outputs(cells)
        best = np.sort(outputs + np.eye(outputs.shape[1])[0] * self.rule.cut)[:, -2:]
        differ = (own != self.rule.decide(outputs)) & (np.diff(best)[:, 0] > _TIE)
        if differ.any():
            raise InputError(
                f"On {differ.mean():.1%} of rows, the predict() of this {self.name} does not give "
                "the class that its probabilities do. If it has a threshold of its own, give that "
                "with --threshold."
            )

    def categories(self, columns: Sequence[str]) -> Mapping[str, Sequence[Any]]:
        names = self.names or columns
        return {names[at]: own for at, own in self._chain.categories().items() if at < len(names)}

    def class_weights(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray | None:
        found = self._chain.class_weights(rows, weights)
        return None if found is None or np.ptp(found) == 0 else found

    # Its refits.

    def own_form(self, cells: pd.DataFrame, labels: np.ndarray) -> tuple[Any, Any]:
        if self.classes:
            labels = np.asarray(self._chain.classes)[labels]
        with self._on(cells.reset_index(drop=True)) as x:
            return x, labels[:, 0] if labels.shape[1:] == (1,) else labels

    def refit_obstacle(self, *, weighted: bool) -> str | None:
        from rayx.models.movables.cloning import obstacle

        return obstacle(self.own, weighted=weighted)

    def refit(self, rows: TrainingRows, seed: int | None, threads: int = 1) -> "Estimator":
        """A model that judges itself on a part of its rows must not meet copies there of those
        that it learns from, so it gets each row once, weighted by its count.
        """
        from rayx.models.movables.cloning import (
            has_fixed_folds,
            holds_rows_out,
            unfitted,
            weights_keyword,
        )

        keyword, places, weights = weights_keyword(self.own), rows.repeated, rows.weights
        if keyword and rows.counts.max() > 1 and holds_rows_out(self.own):
            places = np.flatnonzero(rows.counts + has_fixed_folds(self.own))
            weights = rows.counts * (1.0 if weights is None else weights)
        x, y = self.own_form(rows.inputs.iloc[places], rows.labels[places])
        given = {} if weights is None else {str(keyword): weights[places]}
        return Estimator(unfitted(self.own, seed, threads).fit(x, y, **given))

    # Its movable form.

    def make_opaque(self) -> None:
        self.take_form({"form": {"opaque": True}})
        if (
            self.classes
            and hasattr(self.own, "classes_")
            and not hasattr(self.own, "predict_proba")
        ):
            notice(f"{self.name} gives no probabilities, so its loss and calibration mean little.")

    def saved_form(self) -> dict[str, Any]:
        return {"form": asdict(self._form or Form())}

    def take_form(self, saved: Mapping[str, Any]) -> None:
        form = Form(**upgrade.estimator_form(saved))
        if form != self._form:
            self._form, self.continuous = form, form.opaque or self._chain.continuous
            vars(self).pop("_network", None)

    @cached_property
    def _network(self) -> nn.Module:
        form = self._form or Form()
        return nn.Identity() if form.opaque else self._chain.network(form)

    def movable(self) -> nn.Module:
        return self._network

    def __call__(self, cells: pd.DataFrame) -> Any:
        """The first rows that it takes settle its form, unless a run has done so."""
        if self._form is None:
            self._chain.network(Form())  # A model that cannot be moved is refused by name.
            if (
                self.classes
                and hasattr(self.own, "classes_")
                and not hasattr(self.own, "predict_proba")
            ):
                notice(
                    f"{self.name} gives no probabilities, so its scores are taken as logits. Its "
                    "loss means little: bound its accuracy with --within accuracy=0.01."
                )
            with self._on(cells.iloc[:_FIRST_ROWS]) as x:
                self.take_form({"form": {"sparse": self._chain.is_sparse(x)}})
        if self._form and self._form.opaque:
            return self.outputs(cells).astype(np.float32)
        with self._on(cells) as x:
            return self._chain.inputs(x, self._form or Form())

    def has_weights(self, weights: Mapping[str, Any]) -> bool:
        """A torch module behind a preprocessor may get its weights from the run."""
        return not self.task or has_weights(self._network, weights)

    def checked_outputs(self, cells: pd.DataFrame, inputs: Any) -> np.ndarray | None:
        if not self.task:
            return None
        own, ours = self.outputs(cells), network_outputs(self._network, inputs, self.task)
        if gap := self._gap(ours, own):
            raise InputError(
                f"rayx does not reproduce the predictions of this {self.name}: they differ by up "
                f"to {gap:.2g}. It takes models whose output is a plain sum, or a sigmoid or "
                "softmax of one. This one may use another link, fit each class by itself, or have "
                "weights so large that they cancel."
            )
        if self.task == "regression":
            return own
        sure = own.min(1, keepdims=True) < _SURE if self.classes else abs(own) > -_SURE
        own = np.where(sure, ours, own)
        tied = np.flatnonzero(self._is_binary and abs(self.rule.margin(own)) < _TIE)
        if len(tied) and (said := self._decisions(cells.iloc[tied])) is not None:
            own[tied, 1] += (2 * said - 1) * _TIE - self.rule.margin(own[tied])
        return own

    @property
    def _is_binary(self) -> bool:
        return len(self.classes or ()) == 2

    def _gap(self, ours: np.ndarray, own: np.ndarray) -> float:
        return disagreement(ours, own, self.task, self._chain.stray_share)

    # Its members.

    def check_form(self) -> None:
        if self._form and self._form.opaque:
            raise InputError(
                f"This run leaves your {self.name} as it is, so it has nothing to export. An "
                "audit's fairer model is in DIR/alternatives. In Python, a refit is "
                "rayx.open_run(DIR).members[0].estimator(model)."
            )
        if self.has_constraints and self._form and not self._form.constrained:
            raise InputError(
                f"An earlier version of rayx made this run, and let its members break the "
                f"constraints of your {self.name}. Run it again, with a new --out."
            )

    def with_weights(self, network: nn.Module) -> "Estimator":
        self.check_form()
        member = Estimator(self._chain.rewritten(network))
        member._form = self._form
        return member

    def export(
        self, network: nn.Module, out: Path, rule: DecisionRule, rows: Sequence[pd.DataFrame]
    ) -> None:
        member, suffix = self.with_weights(network), out.suffix.lower()
        threshold = rule.threshold if self._is_binary else None
        if suffix == ".joblib":
            content, loaded = member._pickled(threshold)
        else:
            content, loaded = member._native(suffix, threshold)
        for cells in rows:
            ours = network_outputs(network, self(cells), self.task)
            if gap := self._gap(ours, loaded.outputs(cells)):
                raise InputError(
                    f"Loaded back, {out.name} would differ from the member by up to {gap:.2g}, so "
                    "it is not written." + " Export a .joblib file." * (suffix != ".joblib")
                )
        decides = self.task != "regression" and rule.threshold is not None
        if decides and not np.isclose(loaded.rule.probability, rule.probability):
            which = f"class {self.classes[1]}" if self.classes else "each label"
            notice(
                f"Such a file holds no threshold. Decide for {which} where its probability "
                f"exceeds {rule.probability:g}."
            )
        save(out, content)

    def _pickled(self, threshold: float | None) -> tuple[bytes, "Estimator"]:
        """With that threshold in its predict(). Also what those bytes load as."""
        from rayx.models.movables.wrappers import with_threshold

        model, buffer = self.own, io.BytesIO()
        if threshold and threshold != self.rule.probability and hasattr(model, "classes_"):
            model = with_threshold(model, threshold)
        cure = "Define its functions and classes in a module that you import."
        with blaming("The model cannot be saved", cure):
            joblib.dump(model, buffer)
        if PRIVATE_PREFIX.encode() in buffer.getvalue():
            raise InputError(f"The model uses code from the file that --model names. {cure}")
        return buffer.getvalue(), Estimator(joblib.load(io.BytesIO(buffer.getvalue())))

    def _native(self, suffix: str, threshold: float | None) -> tuple[bytes, "Estimator"]:
        """The trees in their library's own format, and those loaded back behind the steps."""
        steps, last = self._chain.steps, self._chain.last
        if steps:
            notice("The file holds the trees alone. A .joblib file holds the preprocessing too.")
        content = last.to_bytes(suffix, threshold)
        return content, Estimator((*steps, last.from_bytes(content)))
