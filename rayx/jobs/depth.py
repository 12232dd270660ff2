"""How much of a large model a search moves, and the smaller model that it then works on."""

import timeit
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rayx.core.errors import InputError
from rayx.core.feedback import notice, progress_bar
from rayx.core.memory import check_fits
from rayx.data import Split, Splits
from rayx.data.split import count_of
from rayx.data.splitting import cut
from rayx.film.modulation import unprojected
from rayx.film.shortcut import Shortcut, Shortcuts
from rayx.film.sites import Site, last_layer_site
from rayx.jobs.loading import load_projection
from rayx.models.architecture import private_copy
from rayx.models.inference import default_device
from rayx.models.predictor import Predictor
from rayx.models.reference import Reference, example_inputs
from rayx.runs import Record
from rayx.settings.bounds import DepthSettings

_QUICK_PASS = 4e10
"""Multiplications for a pass over the samples, below which all sites move: a second on a core."""
_ENOUGH_FREEDOM, _MOST_SITES = 512, 12
"""Going deeper than a latent of that size costs much more, and was not seen to find more."""
TRAIN_SAMPLES = 2000


class Pace(NamedTuple):
    """Seconds for a sample, in this process."""

    whole: float
    tail: float


@dataclass(frozen=True, eq=False)
class Depth:
    """The sites that move, and a `shortcut` past the fixed layers before them, if that pays."""

    sites: list[Site]
    shortcut: Shortcut | None = None
    large: bool = False

    def train_of(self, splits: Splits, most: int | None, seed: int) -> Split:
        """The samples of train that the search uses: at `most` that many, drawn by `seed`."""
        most = most or (TRAIN_SAMPLES if self.shortcut else len(splits.train))
        if most >= len(splits.train):
            return splits.train
        return cut(replace(splits.train, groups=None), most, seed)[0]

    def _known(self, reference: Reference, train: Split) -> dict[str, Split]:
        """Train's features, if fitting the head has just computed them all."""
        if not (self.shortcut and reference.entering):
            return {}
        layer, seen = reference.entering
        places = pd.Index(seen.rows).get_indexer(train.rows)
        usable = layer == self.shortcut.module and places.min() >= 0
        return {"train": replace(train, inputs=seen.inputs[places])} if usable else {}

    def features(self, split: Split) -> Split:
        """`split`, with what enters the tail in place of its inputs."""
        if not (self.shortcut and len(split)):
            return split
        return replace(split, inputs=self.shortcut.features(split.inputs))

    def working(self, reference: Reference, train: Split, *, progress: bool) -> Reference:
        """What the search runs: the tail on its features, or else the model on its samples."""
        splits = replace(reference.splits, train=train)
        own: Any = {name: getattr(splits, name) for name in ("train", *splits.held_out)}
        if not (shortcut := self.shortcut):
            return replace(reference, splits=splits)
        known: Any = self._known(reference, train)
        own = {name: split for name, split in own.items() if name not in known}
        count = sum(map(len, own.values()))
        check_fits(count * shortcut.size, f"What enters {shortcut.module}")
        with progress_bar("Running the fixed layers", count, show=progress) as advance:
            for name, split in own.items():
                features = shortcut.features(split.inputs, lambda done: advance(done, "samples"))
                own[name] = replace(split, inputs=features)
        tail = replace(shortcut.tail, model=private_copy(shortcut.tail.model).cpu())
        return replace(reference, predictor=tail, splits=replace(splits, **own, **known))

    def pace(self, predictor: Predictor, split: Split) -> Pace:
        """The time of the whole model and of its tail for a sample, from about a second of each."""
        if not (shortcut := self.shortcut):
            seconds = _timed(predictor, split, 8)
            return Pace(seconds, seconds)
        features = self.features(_spread(split, 8))
        size = int(np.clip(2**24 / shortcut.size, 8, 512))
        return Pace(
            _timed(shortcut.whole, split, shortcut.batch), _timed(shortcut.tail, features, size)
        )


def _spread(split: Split, count: int) -> Split:
    return split.take(np.linspace(0, len(split) - 1, count).astype(int))


def _timed(predictor: Predictor, split: Split, batch: int) -> float:
    """A sample's seconds by the clock, however busy the machine is, since --minutes is too."""
    count, seconds = 2, 0.0
    while seconds < 0.25 and count < 2**12:
        count *= 4
        seconds = timeit.timeit(
            partial(predictor.outputs, _spread(split, count).inputs, batch), number=1
        )
    return seconds / count


def choose_depth(
    reference: Reference,
    sites: Sequence[Site],
    settings: DepthSettings,
    earlier: Record | None,
    *,
    free: bool = True,
) -> Depth:
    """Which of a trained model's `sites` move. Unless it is `free`, --depth auto moves them all.
    Sites that the user named, or that the run had `earlier`, stay, with a shortcut if there is one.
    """
    splits, sites = reference.splits, list(load_projection(earlier).sites if earlier else sites)
    if sites[0].kind == "leaves":
        return Depth(sites)
    shortcuts = Shortcuts(reference.predictor, (few := _spread(splits.train, 8)).inputs)
    large, counted = shortcuts.large, isinstance(settings.depth, int)
    if not (large or counted) or settings.depth == "all":
        return Depth(sites, None, large)
    if (device := default_device()).type != "cpu":
        model = private_copy(reference.model).to(device)
        shortcuts = Shortcuts(replace(reference.predictor, model=model), few.inputs)
    samples = min(len(splits.train), TRAIN_SAMPLES) + sum(map(count_of, splits.held_out.values()))
    if earlier or settings.sites or settings.skips or not (counted or free):
        found = shortcuts.before(sites)
        worth = found and (found.work < shortcuts.work / 2 or counted)
        return Depth(sites, found if worth else None, large)
    example = example_inputs(splits.train, reference.preprocess, 12 if shortcuts.work > 5e8 else 32)
    last = last_layer_site(reference.model, example)
    hidden, ending = [site for site in sites if not site.linear], [last] if last else []

    def of(count: int) -> Depth:
        own = [*hidden[max(0, len(hidden) - count) :], *ending]
        return Depth(own, shortcuts.before(own) if own else None, large)

    if isinstance(settings.depth, int):
        if not (depth := of(settings.depth)).sites:
            raise InputError("The model does not end in a plain nn.Linear. Give --depth 1 or more.")
        return depth
    depth = Depth(sites, None, large)
    if shortcuts.work * samples <= _QUICK_PASS:
        return depth
    for deeper in map(of, range(min(len(hidden), _MOST_SITES) + 1)):
        if deeper.shortcut:
            depth = deeper
        if depth.shortcut and (
            depth is not deeper or unprojected(depth.sites).dim >= _ENOUGH_FREEDOM
        ):
            break
    if depth.shortcut:
        notice(
            f"The model is large, so only its end moves, from {depth.sites[0].name} on (--depth "
            f"{len(depth.sites) - len(ending)}). --depth all moves every site, far more slowly."
        )
    return depth
