"""A Tune search space as numbers: a unit cube for its ranges, and an index for each choice."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np
from ray.tune.search import sample

from rayx.core.summary import strict_json
from rayx.searchers.space import Axis, Path, SearchSpace, items_of, outline

Branch = tuple[tuple[int, int], ...]
"""The choices that lead to a hyperparameter: the number of each, and the option that it takes."""

ABSENT: Any = object()


class Encoding:
    """A point is a row of floats: a place in [0, 1] for each axis, then the option of each choice.

    A range or a choice inside an option has a column of its own, which counts only in the points
    that take that option.
    """

    def __init__(self, space: SearchSpace) -> None:
        self._template = space.template
        self.axes: list[Axis] = []
        self.options: list[int] = []
        """How many options each choice has."""
        self.may_be_none: set[Path] = set()
        """The choices of which an empty cell in a log means None."""
        self._outlines: list[Any] = []
        self._axis: dict[tuple[Path, Branch], int] = {}
        self._choice: dict[tuple[Path, Branch], int] = {}
        self._add(self._template, (), ())
        self.width = len(self.axes) + len(self.options)

    def _add(self, part: Any, path: Path, branch: Branch) -> None:
        if isinstance(part, sample.Categorical):
            number = self._choice[path, branch] = len(self.options)
            self.options.append(len(part.categories))
            self._outlines.append([path, outline(part)])
            kinds = set(map(type, part.categories))
            self.may_be_none |= {path} if type(None) in kinds and dict not in kinds else set()
            for index, option in enumerate(part.categories):
                self._add(option, path, (*branch, (number, index)))
        elif isinstance(part, sample.Float | sample.Integer):
            self._axis[path, branch] = len(self.axes)
            self.axes.append(Axis.of(path, part))
        for key, item in items_of(part):
            self._add(item, (*path, key), branch)

    @property
    def paths(self) -> list[Path]:
        return list(dict.fromkeys(path for path, _ in (*self._axis, *self._choice)))

    @property
    def groups(self) -> np.ndarray:
        """For each axis and then each `one_hot` column, the number of its hyperparameter."""
        columns = [1] * len(self.axes) + self.options
        return np.repeat(np.arange(len(columns)), columns)

    def one_hot(self, effective: np.ndarray) -> np.ndarray:
        """(n, all the options of all choices)."""
        taken = np.repeat(effective[:, len(self.axes) :], self.options, axis=1)
        return taken == [option for count in self.options for option in range(count)]

    def described(self) -> Any:
        """The space as JSON, to tell whether a saved search is of this space."""
        return strict_json([list(map(asdict, self.axes)), self._outlines])

    def uniform(self, count: int, random: np.random.Generator) -> np.ndarray:
        options = [random.integers(each, size=count) for each in self.options]
        return np.column_stack([random.random((count, len(self.axes))), *options])

    def effective(self, points: np.ndarray) -> np.ndarray:
        """(n, width) as the trainable sees them: rounded, and NaN where a column does not count."""
        result, first_choice = points.copy(), len(self.axes)
        for column, axis in enumerate(self.axes):
            if axis.step:
                result[:, column] = axis.rounded(points[:, column])
        for column, (_, branch) in enumerate((*self._axis, *self._choice)):
            for choice, option in branch:
                result[points[:, first_choice + choice] != option, column] = np.nan
        return result

    def config(self, point: np.ndarray) -> dict[str, Any]:
        return dict(self._filled(self._template, (), (), point))

    def _filled(self, part: Any, path: Path, branch: Branch, point: np.ndarray) -> Any:
        if isinstance(part, sample.Categorical):
            number = self._choice[path, branch]
            index = int(point[len(self.axes) + number])
            return self._filled(part.categories[index], path, (*branch, (number, index)), point)
        if isinstance(part, sample.Domain):
            column = self._axis[path, branch]
            return self.axes[column].decode(float(point[column]))
        if not isinstance(part, dict) and type(part) not in (list, tuple):
            return part
        filled = {k: self._filled(item, (*path, k), branch, point) for k, item in items_of(part)}
        return filled if isinstance(part, dict) else type(part)(filled.values())

    def point(self, value_at: Callable[[Path], Any], otherwise: np.ndarray) -> np.ndarray | None:
        """The point of a config, or None if this space could not have given it. Where `value_at`
        answers ABSENT, the point is like `otherwise`.
        """
        found = self._located(self._template, (), (), value_at)
        if found is None:
            return None
        point = otherwise.copy()
        point[list(found)] = list(found.values())
        return point

    def _located(
        self, part: Any, path: Path, branch: Branch, value_at: Callable[[Path], Any]
    ) -> dict[int, float] | None:
        """The values of the columns that `part` of the space decides."""
        value = value_at(path) if path else ABSENT
        if isinstance(part, sample.Categorical):
            return self._option(part, path, branch, value_at)
        if isinstance(part, sample.Domain):
            column = self._axis[path, branch]
            if value is ABSENT:
                return {}
            axis = self.axes[column]
            return {column: axis.encode(value)} if axis.holds(value) else None
        if branch and value is not ABSENT and (isinstance(value, str) or not items_of(part)):
            return {} if _same(value, part) else None
        if branch and items_of(value) and len(items_of(value)) != len(items_of(part)):
            return None
        found: dict[int, float] = {}
        for key, item in items_of(part):
            inner = self._located(item, (*path, key), branch, value_at)
            if inner is None:
                return None
            found |= inner
        return found

    def _option(
        self,
        choice: sample.Categorical,
        path: Path,
        branch: Branch,
        value_at: Callable[[Path], Any],
    ) -> dict[int, float] | None:
        """The columns of the option that fits a config and explains most of its values."""
        number, fitting = self._choice[path, branch], []
        for index, option in enumerate(choice.categories):
            inner = self._located(option, path, (*branch, (number, index)), value_at)
            if inner is not None:
                fitting.append({len(self.axes) + number: float(index), **inner})
        if len(fitting) == len(choice.categories) and all(len(each) == 1 for each in fitting):
            return {}  # The config does not say which.
        return max(fitting, key=len, default=None)


def _same(value: Any, option: Any) -> bool:
    """A log holds objects, lists and tuples as text."""

    def text(thing: Any) -> str:
        return str(thing).translate(str.maketrans('()"', "[]'", " ")).lower()

    return value is option or np.array_equal(value, option) or text(value) == text(option)
