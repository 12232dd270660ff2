"""Cutting the splits that a source lacks, so that no model is judged on what it was trained on."""

from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

import numpy as np

from rayx.analysis.overlap import were_copied
from rayx.analysis.tasks import Classification
from rayx.core.errors import InputError, listing, plural
from rayx.core.feedback import notice
from rayx.core.outcomes import Outcomes
from rayx.core.task import Task
from rayx.data.digests import digests_of, has_own_cells, repeat_by_chance
from rayx.data.split import SPLIT_NAMES, Data, Inputs, Split

_HELD_OUT_SHARE = 0.1
_HELD_OUT_SHARE_OF_SMALL_DATA = 0.2
_SMALL_DATA = 5000
_OVERSAMPLED = 0.4
"""Where rows are too detailed to be equal by chance, a split that shares more of them than this
with another was cut from oversampled data. Public tables with duplicates share less.
"""
_MAY_HAVE_SEEN = (
    "The data has no validation or test split, and the model may have been fitted on it, which "
    "would make it look better than it is. Name samples that it never saw with --test (and --val) "
    "or with --split-column. If it has seen none of this data, say --unseen."
)


@dataclass(frozen=True)
class Cut:
    """What rayx held out of train when it trained a model. It is saved with the weights."""

    seed: int
    train_fingerprint: str
    held_out: tuple[str, ...]

    @classmethod
    def for_training(cls, data: Data, seed: int) -> "Cut":
        if "train" not in data.splits:
            raise InputError(
                f"There is nothing to train on: the data has only {listing(data.splits)}. "
                "Add a train split, or pass trained --weights."
            )
        missing = tuple(name for name in ("val", "test") if name not in data.splits)
        return cls(seed, data.splits["train"].fingerprint, missing)


@dataclass(frozen=True)
class Splits:
    train: Split
    val: Split
    test: Split
    class_names: tuple[str, ...] | None
    ood: Split | None = None
    """Samples of another kind."""
    schema: dict[str, Any] | None = None
    task: Task = field(default_factory=Classification)

    @property
    def targets(self) -> dict[str, Outcomes]:
        return {name: Outcomes.of(self[name]) for name in SPLIT_NAMES}

    @property
    def held_out(self) -> dict[str, Inputs]:
        """The inputs on which a model's outputs are logged."""
        splits = {"val": self.val, "test": self.test, "ood": self.ood}
        return {name: split.inputs for name, split in splits.items() if split}

    def __getitem__(self, name: str) -> Split:
        return {"train": self.train, "val": self.val, "test": self.test}[name]

    @property
    def classes(self) -> int:
        labels = max(int(self[name].labels.max()) + 1 for name in SPLIT_NAMES)
        return max(labels, len(self.class_names or ()))


def stratified_order(labels: np.ndarray, seed: int) -> np.ndarray:
    """A random order in which every prefix holds the classes in proportion, if there are any."""
    order = np.random.default_rng(seed).permutation(len(labels))
    if labels.ndim > 1:
        return order
    position = np.empty(len(labels))
    for label in np.unique(labels):
        members = np.flatnonzero(labels[order] == label)
        position[members] = (np.arange(len(members)) + 0.5) / len(members)
    return order[np.argsort(position, kind="stable")]


def cut(split: Split, count: int, seed: int) -> tuple[Split, Split]:
    """A stratified sample of `count`, and the rest, each in its original order."""
    if not 0 < count < len(split):
        raise InputError(
            f"The {split.source} data has only {plural(len(split), 'sample')}, too few to split. "
            "Give more, or name --val and --test."
        )
    order = stratified_order(split.labels, seed)
    if split.groups is not None:
        order, count = _by_whole_groups(split, count, seed)
    return split.take(np.sort(order[:count])), split.take(np.sort(order[count:]))


def _by_whole_groups(split: Split, count: int, seed: int) -> tuple[np.ndarray, int]:
    """An order that keeps groups together, and the end of a group that is nearest to `count`."""
    assert split.groups is not None
    _, first, group, sizes = np.unique(
        np.array(split.groups, str), return_index=True, return_inverse=True, return_counts=True
    )
    if len(sizes) < 2:
        raise InputError(
            f"--split-by leaves too few groups for train, val and test: {split.groups[0]} "
            "is the last. Name a finer one; in a regular expression, parentheses pick the group."
        )
    order = stratified_order(split.labels[first], seed)
    ends = sizes[order].cumsum()[:-1]
    nearest = int(ends[np.abs(ends - count).argmin()])
    return np.argsort(np.argsort(order)[group], kind="stable"), nearest


def complete_splits(data: Data, trained: Cut | None, seed: int, *, unseen: bool = False) -> Splits:
    """Train, validation and test splits for a model.

    `trained` says what was held out when rayx trained the model on this very train split. Without
    it the model may have seen all of train, so what is missing is cut from the held-out data.
    `unseen` is the user's word that it has seen none of data that has only one split.
    """
    splits = dict(data.splits)
    _check_alike(data)
    if not data.goes_on:
        _check_held_out(data)
    if trained and "train" in splits and splits["train"].fingerprint == trained.train_fingerprint:
        size = len(splits["train"])
        share = _HELD_OUT_SHARE if size >= _SMALL_DATA else _HELD_OUT_SHARE_OF_SMALL_DATA
        for name in trained.held_out:
            part, splits["train"] = cut(splits["train"], round(size * share), trained.seed)
            splits.setdefault(name, part)
    elif splits.keys() == {"train"}:
        if not (unseen or data.goes_on):
            raise InputError(_MAY_HAVE_SEEN)
        splits = {"test": splits["train"]}
    missing = [name for name in SPLIT_NAMES if name not in splits]
    donor = "test" if "test" in splits else "val"
    count = len(splits[donor]) // (len(missing) + 1)
    for name in missing:
        splits[name], splits[donor] = cut(splits[donor], count, seed)
        notice(
            f"There is no {name} split: {plural(len(splits[name]), 'sample was', 'samples were')} "
            f"cut from {donor}."
        )
    task = data.task or Classification(data.class_names or ())
    return Splits(**splits, class_names=data.class_names, ood=None, schema=data.schema, task=task)


def _check_held_out(data: Data) -> None:
    """Refuse a split with samples that were copied from an earlier one. Only `in_sample` data may
    have its train split as val, and its val split as test.
    """
    splits = {name: data.splits[name] for name in SPLIT_NAMES if name in data.splits}
    if len(splits) < 2:
        return
    by_cells = has_own_cells(splits.values(), data.schema)
    digests = {
        name: digests_of(own, data.schema, by_cells=by_cells) for name, own in splits.items()
    }
    may_repeat = data.in_sample and len(splits) == len(SPLIT_NAMES)
    for earlier, later in combinations(splits, 2):
        share = np.isin(digests[later], digests[earlier]).mean()
        if may_repeat and len({splits[n].fingerprint for n in (earlier, "val", later)}) == 1:
            notice(f"The {later} split is the same data as {earlier}, so it is not held out.")
        elif splits[earlier].fingerprint == splits[later].fingerprint:
            raise InputError(
                f"The {later} split is the same data as {earlier}. "
                "Leave one out, and rayx cuts a separate one."
            )
        elif were_copied(digests[later], digests[earlier]) or (
            share > _OVERSAMPLED
            and not repeat_by_chance(splits[earlier], data.schema, by_cells=by_cells)
        ):
            raise InputError(
                f"{share:.0%} of the {later} samples are also in {earlier}, which is more than "
                "chance explains. Results on them would look better than they are. Take them out "
                "of one of the two, and oversample only after splitting."
            )


def _check_alike(data: Data) -> None:
    (first_name, first), *others = data.splits.items()
    for name, split in others:
        if split.sample_shape != first.sample_shape and "estimator" not in (data.schema or {}):
            raise InputError(
                f"A {first_name} sample has shape {first.sample_shape} but a {name} sample "
                f"{split.sample_shape}. Give all splits one shape."
            )
    owners: dict[str, str] = {}
    for name, split in {id(own): (n, own) for n, own in data.splits.items()}.values():
        for group in sorted(set(() if split.groups is None else split.groups)):
            if owners.setdefault(group, name) != name:
                raise InputError(
                    f"{group} is in both {owners[group]} and {name}, which --split-by "
                    "forbids. Move it, or let rayx cut the splits."
                )
