"""How a table or a folder of images becomes arrays. It is saved with the weights."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from rayx.analysis.tasks import Classification, infer_task, task_named
from rayx.core.errors import InputError, listing
from rayx.core.feedback import notice
from rayx.core.task import Task
from rayx.data.split import NEW
from rayx.settings import InputSettings
from rayx.tables.cells import commonest_spellings, parse_number, tidied, unit_of
from rayx.tables.names import plain_name

Schema = dict[str, Any]
"""`kind` ('table', 'images' or 'arrays'); `classes`, or the columns that are `labels`; `columns`,
`categories`, `dates` and what identifies an `estimator`, or `size` and `channels`; and the options
that it was read with.
"""

ARRAYS = "arrays"
"""Arrays have a schema only if their labels are not 0, 1, 2, …"""
_MANY_CLASSES = 20
OPTIONS = ("label", "id_column", "split_column", "split_by", "sample_weight")


class Encoder(ABC):
    """A model's own way from a table's columns to the inputs of its network."""

    names: list[str] | None
    """The columns that the model was fitted on, if they had names."""
    columns: list[str] | None
    """The columns that it uses, of those `names`."""
    later_names: Sequence[str] = ()
    """If its first step knows no names: those of the first step that does."""
    width: int | None
    classes: list[str] | None
    task: str | None
    continuous = False
    """Whether the network's inputs are amounts, and not the numbers of leaves."""
    tokens = False
    """Whether its columns are free text. The first then names each sample."""
    takes_text = False
    """Whether it takes one column of documents, whose name it does not know."""
    suffixes: tuple[str, ...] = ()
    """The endings of the files that a member can be exported as, the best first; '/' is a folder.
    Without any, a member is exported as a torch module is.
    """

    @abstractmethod
    def __call__(self, cells: pd.DataFrame) -> Any:
        """The inputs of its network, from a table of its `columns`."""

    @abstractmethod
    def outputs(self, rows: pd.DataFrame) -> np.ndarray:
        """The model's own logits or amounts, from a table of its `columns`."""

    def categories(self, columns: Sequence[str]) -> Mapping[str, Sequence[Any]]:
        """The values that it knows, for those columns that it takes as categories."""
        return {}

    def checked_outputs(self, cells: pd.DataFrame, inputs: Any) -> np.ndarray | None:
        """Its `outputs`, once its network is seen to give them from `inputs`. None if the model is
        that network itself.
        """
        return None

    def check_rule(self, cells: pd.DataFrame) -> None:  # noqa: B027
        """Refuse a model that decides otherwise than its probabilities and its threshold do."""

    def saved_form(self) -> dict[str, Any]:
        """How its network is laid out, as entries for the schema's `estimator`."""
        return {}

    def take_form(self, saved: Mapping[str, Any]) -> None:  # noqa: B027
        """Lay the network out as a schema's `estimator` says."""


@dataclass(frozen=True)
class ReadContext:
    """What a reader needs to know."""

    settings: InputSettings = field(default_factory=InputSettings)
    schema: Mapping[str, Any] | None = None
    """The schema that rayx saved with the weights, if any."""
    trains: bool = True
    """Whether rayx will train the model, and so may choose an encoding."""
    task: Task | None = None
    """The task that rayx saved with the weights, if any."""
    arity: int | None = None
    """Set for new samples, which need no labels: how many tensors make one input. That tells
    (a, b) from (inputs, labels).
    """
    labels: bool = True
    """Whether the labels of new samples are of interest."""
    cuts: bool = False
    """Whether rayx may have to cut all the splits, as no other data is named for them."""
    names_spare: bool = False
    """Whether a notice names the columns of new samples that play no part."""
    encoder: Encoder | None = None
    withheld: Sequence[str] = ()
    """Columns that are no inputs of a model that rayx trains."""
    framing: Mapping[str, Any] | None = None
    """For image files, the `size` and the `frame` that a published model expects."""

    @property
    def unnamed(self) -> str:
        """What to call samples that belong to no split."""
        return NEW if self.arity else "train"

    def task_for(self, values: np.ndarray, names: Sequence[str] | None) -> Task:
        """The task: as the weights remember it, as the user says, or as the labels show."""
        given = self.settings.task and task_named(self.settings.task)
        if self.task and given and given.name != self.task.name:
            raise InputError(f"The weights were trained for {self.task.name}. Leave out --task.")
        if self.task:
            return replace(self.task, names=tuple(names or self.task.names))
        named = names and values.shape[1] == 1  # Only classes have names and one column.
        kind = given or (Classification if named else infer_task(values, trains=self.trains))
        count = len(np.unique(values)) if kind.has_classes and not (given or names) else 0
        if count > _MANY_CLASSES:
            notice(
                f"The labels are taken as {count:,} classes. For amounts, give --task regression."
            )
        return kind(tuple(names or (() if kind.has_classes else kind.numbered(values.shape[1]))))

    @property
    def private(self) -> bool:
        """Whether nothing that is stored may tell of any one sample, as under --no-samples."""
        return not getattr(self.settings, "samples", True)

    @property
    def missing(self) -> Sequence[str]:
        return self.option("missing") or ()

    def option(self, name: str) -> Any:
        return getattr(self.settings, name) or (self.schema or {}).get(name)

    def known(self, kind: str) -> Mapping[str, Any] | None:
        if self.schema and self.schema["kind"] == "table" != kind:
            raise InputError(
                "The model was trained on a table, so it needs a table with the same columns."
            )
        if not self.schema or self.schema["kind"] != kind:
            return (self.schema or {}).get(kind)
        given, saved = self.settings, self.schema
        conflicts = {
            "--classes": given.classes and list(given.classes) != saved.get("classes"),
            "--drop": _plain(given.drop) & _plain(saved.get("columns")),
            "--categorical": _plain(given.categorical)
            & (_plain(saved.get("columns")) - _plain(saved.get("categories"))),
        }
        for name in filter(conflicts.get, conflicts):
            raise InputError(
                f"The weights remember their classes and columns, and {name} says otherwise. Leave "
                "it out, or give it to `rayx train`."
            )
        return saved

    def classes(self, labels: Iterable[Any]) -> list[str]:
        """The names of the classes, in the order of the model's outputs."""
        own = (self.encoder and self.encoder.classes) or []
        named = list(map(_key, own)) != list(map(str, range(len(own))))
        if given := self.option("classes"):
            if named and any(at not in (-1, n) for n, at in enumerate(codes(given, own))):
                raise InputError(f"The model's classes are {listing(own)}. Leave out --classes.")
            return list(given)
        names = distinct(labels)
        numbered = set(names) <= set(map(str, range(len(own))))
        if own and ((named and not numbered) or (codes(names, own) >= 0).all()):
            return own
        numbers = [parse_number(name) for name in names]
        if None in numbers:
            names = sorted(names)
        elif not self.trains and min(map(float, names)) == 0 and max(map(float, names)) < 10**5:
            return list(map(str, range(int(max(map(float, names))) + 1)))
        else:
            names = sorted(names, key=float)
        if not self.trains:
            notice(
                f"The model's outputs are taken to be, in order, {listing(names)}. "
                "--classes sets another order."
            )
        return names


def _plain(names: Iterable[str] | None) -> set[str]:
    return set(map(plain_name, names or ()))


def for_new_samples(schema: Schema | None, shape: Any, classes: Sequence[str]) -> Schema | None:
    """A model whose own data were arrays of `shape` may also be given image files."""
    like_images = isinstance(shape, tuple | list) and len(shape) == 3 and shape[0] in (1, 3)
    if not like_images or (schema and schema["kind"] != ARRAYS):
        return schema
    size = {"channels": shape[0], "size": list(shape[1:])}
    images = {"kind": "images", "classes": list(classes), **size}
    return {**schema, "images": images} if schema else images


def text_of(value: Any) -> str:
    """One spelling for 3, 3.0 and '03', and single spaces in text."""
    text = tidied(value)
    number = parse_number(text) if len(text) < 16 and not unit_of(text) else None
    return text if number is None else f"{number + 0.0:.15g}"


def _key(value: Any) -> str:
    key = text_of(value).casefold().rstrip(".")
    return {"true": "1", "false": "0"}.get(key, key)


def distinct(values: Iterable[Any]) -> list[str]:
    """The distinct values, the commonest first. Letter case and a last full stop do not count."""
    counts: Counter[str] = Counter()
    for value, count in Counter(values).items():
        counts[text_of(value)] += count
    return commonest_spellings(counts, _key)


def codes(values: Sequence[Any], names: Sequence[str]) -> np.ndarray:
    """The position of each value among `names`, or −1."""
    place = {_key(name): at for at, name in enumerate(names)}
    exact = {name: at for at, name in enumerate(names)}
    known = {value: exact.get(value, place.get(_key(value), -1)) for value in set(values)}
    return np.array([known[value] for value in values], dtype=np.int64)


def class_numbers(labels: Sequence[Any], classes: Sequence[str], where: object) -> np.ndarray:
    numbers = codes(labels, classes)
    if (numbers < 0).any():
        raise InputError(
            f"{where} has the class {text_of(labels[int(numbers.argmin())])!r}, but the "
            f"model's are {listing(classes, 12)}."
        )
    return numbers
