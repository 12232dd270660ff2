"""Groups for --protected, --by and --groups: their names, and which is each sample's."""

import io
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rayx.core.errors import InputError, blaming, listing, nearest
from rayx.core.location import Location
from rayx.tables import cells as cell_words
from rayx.tables.frames import read_frame
from rayx.tables.header import Hints
from rayx.tables.names import find_column, plain_name

MISSING = "(missing)"
OF_ARRAYS = "of arrays"
"""Marks, in its `attrs`, a table that rayx made of arrays. Its index is not the user's."""
_MOST_GROUPS = 200
_AMOUNT = r"-?\d*[.,]\d+"
_ZEROS = re.compile(r"^(-?\d+)(?:\.0*|(\.\d*?[1-9])0*)$")
Schema = Mapping[str, Any]


def as_groups(cells: pd.Series, flag: str, schema: Schema | None = None) -> np.ndarray:
    """Each cell's group, as text. Letter case, spaces and trailing zeros make no difference.
    What is missing in any column of a table is missing here, except for NA among codes such as EU.
    """
    texts = texts_of(cells)
    counts = Counter(texts)
    gaps = cell_words.MISSING - cell_words.WORDS
    gaps |= {_text(word).casefold() for word in (schema or {}).get("missing", ())}
    codes = [text for text in counts if text.casefold() not in gaps]
    if codes and all(re.fullmatch("[A-Z]{2}", code) for code in codes):
        gaps -= {"na"} - {word.casefold() for word in (schema or {}).get("missing", ())}
    spelling = {text.casefold(): text for text, _ in counts.most_common()[::-1]}
    if len(spelling) > _MOST_GROUPS:
        raise InputError(
            f"{flag} has {len(spelling):,} different values. Put them into at most {_MOST_GROUPS} "
            "groups."
        )
    spelling |= dict.fromkeys(gaps, MISSING)
    return np.array([spelling[text.casefold()] for text in texts])


def texts_of(cells: Any) -> list[str]:
    """The cells as text that does not depend on their type or file, with '' for a gap."""
    cells = pd.Series(cells)
    which, distinct = pd.factorize(cells.to_numpy(None if cells.dtype.kind == "f" else object))
    return np.array([*map(_text, distinct), ""], object)[which].tolist()


def _text(value: Any) -> str:
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    return _ZEROS.sub(r"\1\2", cell_words.tidied(text))


def hashed(index: pd.Index) -> np.ndarray:
    """A number for each label of a pandas index, by which it is known without being kept."""
    return pd.util.hash_pandas_object(index).to_numpy()


def column_called(table: pd.DataFrame, name: str | None) -> pd.Series | None:
    return next((table[c] for c in table if name and plain_name(c) == plain_name(name)), None)


@dataclass(frozen=True)
class Keys:
    """What some samples can be found by, as far as it is known."""

    ids: Sequence[str] | None = None
    index: np.ndarray | None = None
    """The samples' labels in the index of the user's DataFrame, `hashed`."""
    cells: pd.DataFrame | None = None
    """The samples' rows of the user's table."""


@dataclass(frozen=True, eq=False)
class GroupTable:
    """Groups as the user gave them, with whatever else stands beside them."""

    table: pd.DataFrame
    columns: list[Any]
    """The columns that hold the groups."""
    flag: str
    schema: Schema
    """The schema of the data that the groups are for."""
    has_index: bool = False

    @classmethod
    def read(cls, source: Any, flag: str, schema: Schema, own_file: Any = None) -> "GroupTable":
        """From values, a Series or a DataFrame; from FILE or FILE:NAME; or from the NAME of a
        column or an array in `own_file`.
        """
        if isinstance(source, str | Path):
            file, name = _file_and_name(own_file, str(source), flag)
            table, column = _read(file, name, schema.get("header", ()) if file == own_file else ())
            return cls(table, [column], flag, schema)
        indexed = isinstance(source, pd.Series | pd.DataFrame)
        table = pd.DataFrame(source if indexed or np.ndim(source) else [source])
        ids = plain_name(schema.get("id_column", ""))
        columns = [c for c in table if plain_name(c) != ids or table.shape[1] == 1]
        return cls(table, columns, flag, schema, indexed)

    @cached_property
    def groups(self) -> np.ndarray:
        """Each row's group."""
        return crossed([self.table[column] for column in self.columns], self.flag, self.schema)

    def rows_of(self, keys: Keys) -> np.ndarray | None:
        """Each sample's row: by id, by index, or by a column that tells the rows apart and that
        the data has too. None if only the order can say.
        """
        joins = (self._by_path, self._by_id, self._by_index, self._by_shared_column)
        return next((rows for join in joins if (rows := join(keys)) is not None), None)

    def _by_path(self, keys: Keys) -> np.ndarray | None:
        """Images go by any column of their paths or file names, with as much of them as fits."""
        if keys.ids is None or self.schema.get("kind") != "images":
            return None
        offered = [[path.replace("\\", "/") for path in own] for own in self._keys.values()]
        tries = [
            (own, [_tail(name, parts) for name in keys.ids])
            for parts in range(max(name.count("/") for name in keys.ids) + 1, 0, -1)
            for own in (pd.Index([_tail(path, parts) for path in paths]) for paths in offered)
        ]
        best = max(tries, key=lambda pair: pd.Index(pair[1]).isin(pair[0]).sum(), default=None)
        return self._joined(*best, "name") if best and best[0].isin(best[1]).any() else None

    def _by_id(self, keys: Keys) -> np.ndarray | None:
        name = self.schema.get("id_column")
        if keys.ids is None or not name:
            return None
        wanted, others = texts_of(keys.ids), self._keys
        own = next((own for c, own in others.items() if plain_name(c) == plain_name(name)), None)
        if own is None and self.has_index and not pd.api.types.is_integer_dtype(self.table.index):
            own = others[None] if others[None].isin(wanted).any() else None
        return None if own is None else self._joined(own, wanted, name)

    def _by_index(self, keys: Keys) -> np.ndarray | None:
        index, counting = self.table.index, pd.RangeIndex(len(self.table))
        if not self.has_index:
            return None
        if keys.index is None:
            if not index.equals(counting) and len(index.intersection(counting)) == len(index):
                raise InputError(
                    f"{self.flag} has a shuffled index, and the data has none to join it by. Give "
                    "values in the order of the data's rows, with .sort_index() or .to_numpy()."
                )
            return None
        own = pd.Index(hashed(index))
        if np.array_equal(own, keys.index):
            return np.arange(len(own))
        if own.is_unique and (rows := own.get_indexer(keys.index)).min() >= 0:
            return rows
        # An index that only counts the rows says nothing, be it the data's or that of the groups.
        data_counts = np.isin(keys.index, hashed(counting)).all()
        if index.equals(counting) or data_counts or np.isin(keys.index, own).all():
            return None
        raise InputError(
            f"The index of {self.flag} lacks labels that the data's has. Give a value for each "
            "label, or values in the order of the data's rows with .to_numpy()."
        )

    def _by_shared_column(self, keys: Keys) -> np.ndarray | None:
        for name, own in self._keys.items() if keys.cells is not None else ():
            theirs = column_called(keys.cells, name) if name is not None else None
            if theirs is not None and own.is_unique and not own.str.fullmatch(_AMOUNT).any():
                wanted = texts_of(theirs)
                if pd.Index(wanted).isin(own).mean() > 0.5:
                    return self._joined(own, wanted, name)
        return None

    @cached_property
    def _keys(self) -> dict[Any, pd.Index]:
        """As text: the columns that hold no groups, and under None and its name the index."""
        found = {c: self.table[c] for c in self.table if c not in self.columns}
        if self.has_index:
            index = self.table.index
            found = dict.fromkeys([None, index.name], index.to_flat_index()) | found
        return {name: pd.Index(texts_of(own), object) for name, own in found.items()}

    def _joined(self, own: pd.Index, wanted: Sequence[str], name: Any) -> np.ndarray:
        """A key may repeat if its rows agree."""
        first = np.flatnonzero(~own.duplicated())
        found = own[first].get_indexer(wanted)
        if found.min() < 0:
            raise InputError(
                f"{self.flag} has no row with {name} {wanted[found.argmin()]}, and the data has. "
                "Give every sample a row; its group may be left empty."
            )
        if len(first) < len(own):
            rows = zip(*(texts_of(self.table[c]) for c in self.columns), strict=True)
            cells = pd.Series(list(rows))
            counts = cells.groupby(own).nunique().loc[list(wanted)]
            if counts.max() > 1:
                raise Unjoinable(
                    f"{self.flag} has several groups for {name} {counts.idxmax()}. Keep one row "
                    "for each."
                )
        return first[found]


class Unjoinable(InputError):
    """An id stands for rows of several groups."""


def crossed(columns: Sequence[pd.Series], flag: str, schema: Schema | None) -> np.ndarray:
    """Each row's combination of groups."""
    each = [as_groups(column, flag, schema) for column in columns]
    if len(each) == 1:
        return each[0]
    return as_groups(pd.Series(map(" & ".join, zip(*each, strict=True))), flag)


def is_a_name(source: Any) -> bool:
    """Whether `source` names a column or an array, and is neither a file nor the values."""
    return isinstance(source, str) and not any(
        path and Location.of(path).is_file() for path in (source, source.rpartition(":")[0])
    )


def _tail(path: str, parts: int) -> str:
    return "/".join(path.split("/")[-parts:])


def _file_and_name(own_file: Any, source: str, flag: str) -> tuple[str, str]:
    file, _, name = source.rpartition(":")
    for path, column in ((source, ""), (file, name), (own_file, source)):
        if isinstance(path, str) and path and Location.of(path).is_file():
            return path, column
    raise InputError(f"{flag} {source} names no file. Write FILE:COLUMN, or FILE.npz:ARRAY.")


def table_in(file: str, header: Sequence[str] = (), wanted: str = "") -> pd.DataFrame:
    """The table in a file, with its cells as they are written."""
    hints = Hints(samples=True, columns=header, wanted=[wanted], text=None)
    return read_frame(Location.of(file), file, hints)[0]


def holds_a_table(file: Any) -> bool:
    is_path = isinstance(file, str | Path) and not str(file).lower().endswith((".npy", ".npz"))
    return is_path and Location.of(file).is_file()


def _read(file: str, name: str, header: Sequence[str]) -> tuple[pd.DataFrame, Any]:
    if holds_a_table(file):
        table = table_in(file, header, name)
        if not name and table.shape[1] > 1:
            raise InputError(
                f"Say which column holds the groups: {file}:COLUMN. It has "
                f"{listing(table.columns)}."
            )
        return table, find_column(name, list(table), file=file) if name else table.columns[0]
    with blaming(f"{file} cannot be read", "Save text as a string array."):
        loaded = np.load(io.BytesIO(Location.of(file).read()), allow_pickle=False)
        if not isinstance(loaded, np.ndarray) and name not in loaded:
            raise InputError(f"{file} has no array {name!r}. {nearest(name, loaded.files)}")
        values = loaded if isinstance(loaded, np.ndarray) else loaded[name]
        return pd.DataFrame({0: np.ravel(values)}), 0
