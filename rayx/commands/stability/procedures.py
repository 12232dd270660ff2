"""The ways to train the user's model again: as a clone, by rayx's recipe, or by their function."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rayx.commands.stability.keeping import estimator_bytes, network_bytes
from rayx.core.errors import InputError
from rayx.core.location import Location
from rayx.core.task import Task
from rayx.core.user_code import load_function, names_a_function
from rayx.data import Split
from rayx.data.own_cells import own_cells
from rayx.data.preprocess import to_tensors
from rayx.film.shortcut import Shortcuts
from rayx.film.sites import last_layer_site
from rayx.jobs.depth import Depth
from rayx.models.architecture import private_copy
from rayx.models.frozen import fit_last_layer
from rayx.models.inference import default_device
from rayx.models.kinds import model_of
from rayx.models.kinds.module import movable_copy
from rayx.models.model import TableModel, TrainingRows
from rayx.models.own_outputs import own_raw
from rayx.models.probabilities import return_logits, way_taken
from rayx.models.reference import Reference, afresh, example_inputs
from rayx.models.training import train_epochs
from rayx.runs import Record, layout
from rayx.runs.upgrade import predated
from rayx.settings import TrainSettings

Function = Callable[..., Any]


class Procedure(ABC):
    """It is sent to the evaluators, with the samples on which every refit is run."""

    caveat: str | None = None
    """What its refits leave out."""

    def __init__(self, reference: Reference, held_out: Mapping[str, Split]) -> None:
        self.task, self.train, self.held_out = (
            reference.predictor.task,
            reference.splits.train,
            held_out,
        )

    @abstractmethod
    def fit(self, counts: np.ndarray, seed: int | None, threads: int) -> Any:
        """A model trained on each row of train so many times. No `seed` means the model's own."""

    @abstractmethod
    def outputs(self, refit: Any, split: str) -> np.ndarray: ...

    @abstractmethod
    def to_bytes(self, refit: Any) -> bytes:
        """What a run keeps of it. `Unkeepable` says why it can keep nothing."""


class OnCells(Procedure):
    """For a model that takes a table's own cells. Without a function, the model is cloned."""

    def __init__(
        self,
        reference: Reference,
        held_out: Mapping[str, Split],
        function: Function | None,
        retuned: bool,
    ) -> None:
        """If the threshold is `retuned`, each refit decides by its own, and not by the run's."""
        super().__init__(reference, held_out)
        assert isinstance(reference.architecture, TableModel)
        self._model, self._function, self._retuned = reference.architecture, function, retuned
        self._cells = {
            name: cells_for(self._model, split, reference.splits.schema)
            for name, split in {"train": self.train, **held_out}.items()
        }

    def fit(self, counts: np.ndarray, seed: int | None, threads: int) -> Any:
        rows = TrainingRows(self._cells["train"], self.train.labels, self.train.weights, counts)
        if self._function is None:
            return self._model.refit(rows, seed, threads)
        x, y = self._model.own_form(rows.inputs.iloc[rows.repeated], rows.labels[rows.repeated])
        fitted = _called(self._function, x, y, rows, seed)
        refit = model_of(fitted)
        # A model from a file is called by that file's name.
        if not isinstance(refit, TableModel) or not (
            self._model.file or refit.name == self._model.name
        ):
            raise InputError(f"--fit returns a {refit}, and your model is a {self._model}.")
        return refit

    def outputs(self, refit: Any, split: str) -> np.ndarray:
        cells, samples = self._cells[split], self.held_out[split]
        return refit_outputs(refit, self._model, cells, samples, self.task, retuned=self._retuned)

    def to_bytes(self, refit: Any) -> bytes:
        return estimator_bytes(refit.own)


def cells_for(model: TableModel, split: Split, schema: Any) -> Any:
    """The split's rows, in the columns and types that the model takes."""
    if split.table is None:
        raise InputError("The table is too large to refit on. Give a part of it, or --refits 0.")
    return own_cells(split.cells, schema, model, "the data").cells


def refit_outputs(
    refit: TableModel, model: TableModel, cells: Any, samples: Split, task: Task, *, retuned: bool
) -> np.ndarray:
    """In the model's order of classes, though the refit's sample may have lacked some."""
    raw = refit.outputs(cells)
    if model.classes and refit.classes and refit.classes != model.classes:
        if not set(refit.classes) < set(model.classes):
            raise InputError(f"A refit has the classes {refit.classes}, not {model.classes}.")
        every = np.full((len(raw), len(model.classes)), np.log(np.finfo(float).eps))
        every[:, [model.classes.index(name) for name in refit.classes]] = raw
        raw = every
    if retuned and task.has_classes and task.has_cut_off:
        raw[:, -1] += task.rule.cut - refit.rule.cut
    found = own_raw(replace(samples, outputs=raw), task)
    assert found is not None
    return task.outputs(found)


class OnTensors(Procedure):
    """For a torch module, which the user's function trains."""

    def __init__(
        self, reference: Reference, held_out: Mapping[str, Split], function: Function | None = None
    ) -> None:
        super().__init__(reference, held_out)
        self._reference, self._function = reference, function
        self._predictor = replace(reference.predictor, head=None)

    def fit(self, counts: np.ndarray, seed: int | None, threads: int) -> Any:
        assert self._function
        rows = TrainingRows(self.train.inputs, self.train.labels, self.train.weights, counts)
        sample = self.train.take(rows.repeated)
        x, y = self._predictor.preprocess(to_tensors(sample.inputs)), torch.tensor(sample.labels)
        with torch.enable_grad():
            fitted = _called(
                self._function, x, y.float() if y.is_floating_point() else y, rows, seed
            )
        return return_logits(movable_copy(fitted, "--fit"), way_taken(self._predictor.model))

    def outputs(self, refit: Any, split: str) -> np.ndarray:
        predictor = replace(self._predictor, model=refit.to(default_device()))
        return predictor.outputs(self.held_out[split].inputs, 512)

    def to_bytes(self, refit: Any) -> bytes:
        return network_bytes(refit, self._predictor.model)


class Recipe(OnTensors):
    """For a network that rayx trained with those settings."""

    def __init__(
        self, reference: Reference, held_out: Mapping[str, Split], settings: TrainSettings
    ) -> None:
        super().__init__(reference, held_out)
        self._settings = settings

    def fit(self, counts: np.ndarray, seed: int | None, threads: int) -> Any:
        """A row's copies count as one group, so that early stopping sets them aside together."""
        settings = self._settings.model_copy(update={} if seed is None else {"seed": seed})
        torch.manual_seed(settings.seed)
        predictor, places = afresh(self._reference, settings), np.arange(len(counts)).repeat(counts)
        sample = self.train.take(places)
        if sample.groups is None and counts.max() > 1:
            sample = replace(sample, groups=places)
        predictor.model.to(default_device())
        torch.manual_seed(settings.seed)
        *_, last = train_epochs(predictor, sample, settings)
        if not np.isfinite(last.loss):
            raise InputError("Training diverged.")
        return predictor.model


class LastLayer(OnTensors):
    """For a published backbone, of which rayx fitted only the last layer."""

    caveat = (
        "Only the last layer is refitted, as in training. The published backbone stays as it is."
    )

    def __init__(
        self, reference: Reference, held_out: Mapping[str, Split], layer: str, depth: Depth
    ) -> None:
        """The fixed layers are run here, once."""
        super().__init__(reference, {name: depth.features(own) for name, own in held_out.items()})
        assert depth.shortcut
        self.train, self._layer = depth.features(self.train), layer
        self._predictor = replace(depth.shortcut.tail, head=None)
        del self._reference

    def fit(self, counts: np.ndarray, seed: int | None, threads: int) -> Any:
        predictor = replace(self._predictor, model=private_copy(self._predictor.model))
        fit_last_layer(
            predictor, self._layer, self.train.take(np.arange(len(counts)).repeat(counts))
        )
        return predictor.model


def by_recipe(
    reference: Reference, held_out: Mapping[str, Split], settings: TrainSettings
) -> Procedure:
    if reference.architecture.published and settings.pretrained and not settings.finetune:
        train = reference.splits.train
        site = last_layer_site(reference.model, example_inputs(train, reference.preprocess, 8))
        few = train.take(np.zeros(8, int)).inputs
        if site and (shortcut := Shortcuts(reference.predictor, few).before([site])):
            return LastLayer(reference, held_out, site.module, Depth([site], shortcut))
    return Recipe(reference, held_out, settings)


def recipe_beside(weights: Any) -> dict[str, Any] | None:
    """The settings with which rayx trained those weights, if they are still in their run."""
    if not isinstance(weights, str | Path):
        return None
    place = Location.of(weights)
    place = place.parent if place.name == layout.WEIGHTS else place
    if not (place.is_dir() and Record.is_at(place)):
        return None
    about = Record(place).about
    if "weights" in about.sources:
        return None
    own = {
        name: value for name, value in about.settings.items() if name in TrainSettings.model_fields
    }
    own.pop("device", None)
    return own | predated(about.settings, TrainSettings.parse(**own))


def checked_function(function: Any) -> Function:
    """The function that --fit names, once it is seen to take x and y."""
    function = load_function(function) if names_a_function(function) else function
    try:
        inspect.signature(function).bind_partial(None, None)
    except TypeError:
        raise InputError(
            "--fit must be file.py:function, which takes (x, y, seed) and returns a trained model."
        ) from None
    return function


def _called(function: Function, x: Any, y: Any, rows: TrainingRows, seed: int | None) -> Any:
    """It gets the seed as `seed`, `random_state` or a third parameter that has no default, and any
    weights as `sample_weight`.
    """
    others = list(inspect.signature(function).parameters.values())[2:]
    named = [own.name for own in others if own.name in ("seed", "random_state")]
    named += [
        own.name
        for own in others
        if own.default is own.empty
        and own.kind is own.POSITIONAL_OR_KEYWORD
        and own.name != "sample_weight"
    ]
    given: dict[str, Any] = dict.fromkeys(named[:1], seed or 0)
    if rows.weights is not None:
        given["sample_weight"] = rows.weights[rows.repeated]
    if (fitted := function(x, y, **given)) is None:
        raise InputError("--fit returned nothing. End it with `return model`.")
    return fitted
