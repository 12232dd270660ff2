"""The models of a run that answer together, and their scores on stored and on new samples."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from rayx.analysis.means import member_weights
from rayx.analysis.temperature import best_temperature
from rayx.analysis.uncertainty import FROM_FEATURES
from rayx.core.errors import InputError, describe, listing
from rayx.core.feedback import notice
from rayx.data import Split
from rayx.data.profile import read_profile
from rayx.data.schema import ReadContext, for_new_samples
from rayx.data.sources import new_samples
from rayx.deployment.run import Member, Run
from rayx.deployment.scoring import Models
from rayx.models.own_outputs import own_raw
from rayx.runs.arrays import Stack
from rayx.settings import InputSettings, RuleSettings
from rayx.trials.scores import Scored, score

_NUMBERS_AT_ONCE = 2**23
_BLOCKS = 8
"""Each member has a cost for each batch, so a batch's outputs may fill this many blocks."""
Arrays = dict[str, np.ndarray]


class Deployment:
    """A Rashomon set answers together with its reference.

    With `stored_only`, it leaves out members whose outputs the run did not keep.
    """

    def __init__(self, run: Run, build: Any, settings: RuleSettings, *, stored_only: bool) -> None:
        self.run, self.record, self.task = run, run.record, run.task
        wanted = settings.member or run.chosen
        self.is_whole_set = run.within_bounds is not None and wanted is None
        self.members = self._of_set(stored_only) if self.is_whole_set else run.some(wanted)
        self.models = Models(run, build, self.members)
        alone = run.varies_reference and not self.is_whole_set
        self._reference = Models(run, build, [run.reference]) if alone else None
        self.r = run.r if settings.order is None else settings.order
        self.temperature = 1.0 if settings.temperature == "auto" else settings.temperature
        self.profile, self.ordinary_rows = read_profile(self.record)
        """For a table: what its columns held, and the scores of held-out rows under that."""
        self.val = self.stored("val")
        if settings.temperature == "auto":
            if self.val is None:
                raise InputError("--temperature auto needs validation data. Give --val.")
            self.temperature = best_temperature(
                self.task, self.val.mean, self.record.outcomes("val")
            )
            self.val = self.stored("val")
        if self.temperature != 1 and self.task.has_classes and self.task.threshold is not None:
            notice("The threshold applies after the temperature, so some decisions may change.")
        if val := self.val:
            self.task = self.task.calibrated(lambda: val.mean, self.record.outcomes("val"))

    def skip_familiarity(self) -> None:
        """From here on it computes no score from features. Those may cost more than the model."""
        for models in filter(None, (self.models, self._reference)):
            models.familiarity = False

    def move_to(self, device: str) -> None:
        for models in filter(None, (self.models, self._reference)):
            models.move_to(device)

    def _of_set(self, stored_only: bool) -> list[Member]:
        within = self.run.within_bounds or set()
        kept = within & set(self.record.outputs("test").ids) if stored_only else within
        if len(kept) < len(within):
            notice(
                f"The run kept the outputs of {len(kept):,} of its {len(within):,} members, and "
                "only those answer under a guarantee. With --calibration data, all do."
            )
        return [self.run.reference, *(m for m in self.run.members if m.trial in kept)]

    def stored(self, split: str, *, exact: bool = False) -> Scored | None:
        """From the run's arrays. Unless it is to be `exact`, those members stand for all whose
        outputs were kept.
        """
        record, trials = self.record, [member.trial for member in self.members]

        def arrays(name: str) -> Stack:
            reference = record.reference_stack(f"{split}_{name}")
            if name in FROM_FEATURES and self.run.varies_reference:
                return reference
            stack = record.stack(f"{split}_{name}").of(trials)
            if None in trials:
                return reference + stack
            return stack if exact else stack or reference

        count = len(arrays(self.task.array))
        if not count or (exact and count < len(trials)):
            return None

        def of_all(name: str) -> Any:
            shared = name in FROM_FEATURES and self.run.varies_reference
            return stack if len(stack := arrays(name)) == count or shared else ()

        scored = score(self.task, of_all, self.r, member_weights(None, count), self.temperature)
        return scored.with_columns(record.column_scores(split))

    def first_on(self, split: str) -> np.ndarray | None:
        """The stored outputs of the model that `blocks` gives as the reference."""
        trial = None if self._reference else self.members[0].trial
        name = f"{split}_{self.task.array}"
        stack = self.record.reference_stack(name) if trial is None else self.record.stack(name)
        stack = stack if trial is None else stack.of([trial])
        return stack[0] if len(stack) else None

    def batches(self, data: Any, columns: tuple[str, ...] | None) -> Iterator[Split]:
        saved, task = self.record.about.model, self.run.task
        schema = for_new_samples(
            saved.schema_, saved.shapes, task.names if task.has_classes else ()
        )
        given, arity = InputSettings(columns=columns), len(saved.parts)
        context = ReadContext(given, schema, task=task, arity=arity, encoder=self.models.encoder)
        numbers = max(
            len(self.members) * task.width // _BLOCKS,
            sum(math.prod(shape) for shape, _ in saved.parts),
        )
        return new_samples(data, context, int(np.clip(_NUMBERS_AT_ONCE // numbers, 8, 4096)))

    def blocks(self, batch: Split) -> Iterator[tuple[Split, Scored, np.ndarray, np.ndarray]]:
        """For parts of a batch: the scores, every member's outputs, and the reference's."""
        each, name = self._outputs(self.models, batch), self.task.array
        reference = self._outputs(self._reference, batch)[0] if self._reference else each[0]
        if self.run.varies_reference:
            shared = {key: reference[key][None] for key in FROM_FEATURES if key in reference}
        else:
            shared = {}
        step = max(8, _NUMBERS_AT_ONCE // (len(each) * each[0][name][0].size))
        for rows in (slice(first, first + step) for first in range(0, len(batch), step)):
            names = set.intersection(*map(set, each)) - shared.keys()
            arrays = {key: np.stack([own[key][rows] for own in each]) for key in names}
            arrays |= {key: values[:, rows] for key, values in shared.items()}
            part, outputs = batch.take(rows), arrays[name]
            if (broken := np.isnan(outputs).any(0).reshape(len(part), -1).any(1)).any():
                raise InputError(
                    f"The model gives NaN for sample {part.ids[broken.argmax()]}. Check the scale "
                    "of its inputs."
                )
            weights, known = member_weights(None, len(each)), defaultdict[str, Any](tuple, arrays)
            scored = score(self.task, known.__getitem__, self.r, weights, self.temperature)
            scored = scored.with_columns(self.profile.scores(part) if self.profile else None)
            yield part, scored, outputs, reference[name][rows]

    def _outputs(self, models: Models, batch: Split) -> list[Arrays]:
        try:
            each = list(models.outputs({"new": batch.inputs}))
        except InputError:
            raise
        except Exception as error:
            for half in batch.batches((len(batch) + 1) // 2) if len(batch) > 1 else ():
                self._outputs(models, half)  # One of the halves raises again, and names the sample.
            raise InputError(
                f"On {listing(batch.ids, 3)} the model raised {describe(error)}. Check that it "
                "knows such values."
            ) from error
        each = [{key.removeprefix("new_"): v for key, v in own.items()} for own in each]
        if models.members[0].trial is None and (raw := own_raw(batch, self.task)) is not None:
            each[0][self.task.array] = self.run.task.outputs(raw)
        return each
