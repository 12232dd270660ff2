"""A model with all that is needed to run it on stored samples."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from rayx.core.task import Task
from rayx.data import Inputs, Preprocess, Split
from rayx.data.preprocess import to_tensors
from rayx.data.split import count_of, map_inputs
from rayx.models.familiarity import Familiarity
from rayx.models.heads import EndToEnd, PostHocHead, Scorer, feature_layer, with_features
from rayx.models.inference import call_like, call_model, equal_batches, true_fp32


@dataclass(frozen=True, eq=False)
class Predictor:
    """A model, its preprocessing and its task. It runs on whichever device the model is on."""

    model: nn.Module
    preprocess: Preprocess
    task: Task
    head: PostHocHead | None = None

    @property
    def device(self) -> torch.device:
        return next(self.model.parameters(), torch.empty(0)).device

    @property
    def has_hcm(self) -> bool:
        return isinstance(self.model, EndToEnd) or self.head is not None

    @property
    def scorer(self) -> Scorer:
        return Scorer(self.model, self.task, self.head).to(self.device)

    @property
    def familiarity(self) -> Familiarity | None:
        return self.head.familiarity if self.head else None

    @property
    def full_scorer(self) -> Scorer:
        """With the scores of familiarity, which are too dear to take for each of many members."""
        return Scorer(self.model, self.task, self.head, self.familiarity).to(self.device)

    def prepared(self, inputs: Inputs) -> Inputs:
        """Stored samples as they reach the model."""
        return self.preprocess(to_tensors(inputs, self.device))

    def raw(self, batch: Inputs) -> torch.Tensor:
        """The raw outputs for a prepared batch, with gradients."""
        return self.task.raw(call_model(self.model, batch))

    @torch.no_grad()
    @true_fp32()
    def run(
        self, function: Callable[..., torch.Tensor], inputs: Inputs, batch_size: int
    ) -> torch.Tensor:
        """The one inference loop. `function` takes what the model takes."""
        every = list(self.batches(inputs, batch_size))
        batches = (map_inputs(itemgetter(rows), inputs) for rows in every)
        found = [call_like(self.model, function, self.prepared(batch)) for batch in batches]
        return torch.cat(found)[np.unique(np.concatenate(every), return_index=True)[1]].float()

    def batches(self, inputs: Inputs, size: int) -> Iterator[np.ndarray]:
        """The rows of each. Never one sample alone: many models end in squeeze()."""
        return equal_batches(self.preprocess.order(inputs), max(2, min(size, count_of(inputs))))

    def arrays(self, inputs: Inputs, batch_size: int = 128) -> dict[str, np.ndarray]:
        return self.unpack(self.run(self.scorer, inputs, batch_size))

    def unpack(self, joined: torch.Tensor) -> dict[str, np.ndarray]:
        """From the scorer's columns: the task's arrays, and `hcm`, (samples, 2)."""
        if self.has_hcm:
            arrays = self.task.arrays(joined[:, :-2]) | {"hcm": joined[:, -2:]}
        else:
            arrays = self.task.arrays(joined)
        if isinstance(self.model, EndToEnd):  # Its raw outputs are no true logits.
            arrays.pop("energy", None)
        return {name: values.contiguous().cpu().numpy() for name, values in arrays.items()}

    def outputs(self, inputs: Inputs, batch_size: int = 128) -> np.ndarray:
        return self.arrays(inputs, batch_size)[self.task.array]

    def logged(
        self, held_out: Mapping[str, Inputs], batch_size: int = 128, *, familiarity: bool = True
    ) -> dict[str, np.ndarray]:
        """The arrays of a run folder: val_log_probs, test_hcm, ood_energy and so on."""
        arrays = self._with_familiarity if familiarity and self.familiarity else self.arrays
        return {
            f"{split}_{name}": values
            for split, inputs in held_out.items()
            for name, values in arrays(inputs, batch_size).items()
        }

    def _with_familiarity(self, inputs: Inputs, batch_size: int) -> dict[str, np.ndarray]:
        assert self.familiarity
        joined, names = self.run(self.full_scorer, inputs, batch_size), self.familiarity.names
        scores = joined[:, -len(names) :].T.contiguous().cpu().numpy()
        return self.unpack(joined[:, : -len(names)]) | dict(zip(names, scores, strict=True))

    def unfamiliarity(self, inputs: Mapping[str, Inputs]) -> dict[str, np.ndarray]:
        """The scores from features, such as test_knn, named as in a run folder."""
        names = tuple(self.familiarity.names) if self.familiarity else ()
        logged = self.logged(inputs) if names else {}
        return {name: values for name, values in logged.items() if name.endswith(names)}

    def calibrated(self, val: Split) -> Self:
        return replace(self, task=self.task.calibrated(lambda: self.outputs(val.inputs), val))

    def last_layer(self, split: Split) -> str | None:
        return feature_layer(self.model, self.prepared(split.take(np.zeros(2, int)).inputs))

    def features(self, inputs: Inputs, layer: str, batch_size: int = 128) -> torch.Tensor:
        """What enters `layer`."""

        def entering(*args: Any, **kwargs: Any) -> torch.Tensor:
            return with_features(self.model, layer, *args, **kwargs)[1].flatten(1).clone()

        return self.run(entering, inputs, batch_size)

    def with_hcm(self, train: Split) -> Self:
        """An untrained model, with an HCM head for its last dense layer."""
        model = EndToEnd(self.model, self.last_layer(train), self.task, train.labels)
        return replace(self, model=model)
