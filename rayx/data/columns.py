"""A table's columns as numbers: which are inputs, and what their cells mean."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

import numpy as np
import pandas as pd

from rayx.core.errors import InputError, listing, plural
from rayx.core.feedback import notice
from rayx.data.categories import categories_in, positions
from rayx.data.schema import OPTIONS, codes, text_of
from rayx.tables.cells import MISSING, WORDS, culprit, parse_number, unit_of

_MOST_CATEGORIES, _FEW = 100, 12
_NUMBER_LIKE = re.compile(r"[-+−$€£¥]{0,2}[\d.,' ]*\d[\d.,' ]*(e[-+]?\d+)?[%$€£¥]?", re.I)
_ID_NAME = re.compile(
    r"(.*[_ .-])?(id|index|key)|(?-i:.*[a-z]I[dD])|column \d+|unnamed.*|row|nr|no\.?", re.I
)
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_OTHER_DATE = re.compile(r"\d\d?([./-])\d\d?\1(\d\d){1,2}( .*)?")
_TRUTH = {"true": 1.0, "false": 0.0}
_SPELLINGS: list[Callable[[Any], str]] = [
    lambda name: re.sub(r"\s", "_", str(name).strip()),  # As LightGBM writes a name.
    # A sign or a decimal point tells two columns apart: grade_A- and grade_A, or x_1.5 and x_15.
    lambda name: re.sub(r"[\s_]|(?<=[^\W\d_])[-./](?=\w)", "", str(name).casefold()),
]


def place_of(cells: pd.Series, at: int) -> str:
    return f"line {cells.index[at]}" if cells.index.name == "line" else f"row {at + 1}"


def words_of(cells: pd.Series) -> pd.Series:
    """The cells as text, with '' for what is missing."""
    words = cells.astype(object).where(cells.notna(), "")
    stripped = [str(cell).strip() for cell in words.to_numpy()]
    return pd.Series(stripped, cells.index, object, cells.name)


def number_of(word: str, decimal: str | None = None) -> float | None:
    """The number in a cell: NaN for a gap, and None for other text. An ISO date counts in days."""
    if _DATE.match(word):
        with suppress(ValueError):
            date = datetime.fromisoformat(word).replace(tzinfo=None)
            return (date - datetime(2000, 1, 1)) / timedelta(1)
    lower = word.lower()
    return np.nan if lower in MISSING else _TRUTH.get(lower, parse_number(word, decimal))


def choose_columns(
    table: pd.DataFrame, *, trains: bool, categorical: Sequence[str] = ()
) -> dict[str, Any]:
    """The schema's `columns` and `categories`. For outside weights, every column is a number."""
    columns = []
    categories: dict[Any, list[str]] = {}
    left_out: dict[str, list[Any]] = defaultdict(list)
    for name, cells in table.items():
        names = None
        if name in categorical:
            names = categories_in(cells)
        elif trains:
            names = _categories(cells)
            if reason := _useless(str(name), cells, names):
                left_out[reason].append(name)
                continue
        columns.append(name)
        categories |= {name: names[:_MOST_CATEGORIES]} if names else {}
        if names and len(names) > _MOST_CATEGORIES:
            notice(
                f"{name} is taken as categories, such as {listing(names[:2])}, and only the "
                f"{_MOST_CATEGORIES} commonest of its {len(names):,} are told apart."
            )
    for reason, names in left_out.items():
        notice(f"Left out as {reason}: {listing(names)}.")
    if not columns:
        raise InputError("The table has no column to learn from.")
    # float32 could not tell one second from the next in a timestamp, so such columns are shifted.
    numeric = table[[c for c in columns if trains and c not in categories]].select_dtypes("number")
    offsets = {name: float(c.min()) for name, c in numeric.items() if 1e6 < abs(c.min()) < 1e30}
    dates = [c for c in columns if trains and c not in categories and holds_dates(table[c])]
    found = {"columns": columns, "categories": categories, "offsets": offsets, "dates": dates}
    return found | {"exact_codes": True}


def holds_dates(cells: pd.Series) -> bool:
    if pd.api.types.is_numeric_dtype(cells):
        return False
    present = [word for word in words_of(cells) if word.lower() not in MISSING]
    return sum(bool(_DATE.match(word)) for word in present) > len(present) / 2


def _categories(cells: pd.Series) -> list[str] | None:
    """None for a column of numbers, even with a slip among them, which `matrix` then names."""
    if pd.api.types.is_numeric_dtype(cells):
        return None
    counts = words_of(cells).value_counts()
    present = counts[[word.lower() not in MISSING for word in counts.index]]
    if len(counts) <= _FEW and any(word.lower() in WORDS for word in counts.index):
        return categories_in(cells)
    odd = present[[number_of(word) is None for word in present.index]]
    looks_numeric = present[[bool(_NUMBER_LIKE.fullmatch(word)) for word in present.index]]
    # Such as the number of children: 0, 1, 2, 3+.
    graded = len(present) <= _FEW and (odd >= 3).all()
    graded = graded and not odd.index.isin(looks_numeric.index).any()
    if odd.empty or (looks_numeric.sum() > 0.8 * present.sum() and not graded):
        return None
    return categories_in(cells)


def _useless(name: str, cells: pd.Series, categories: Sequence[str] | None) -> str | None:
    """Why a column is no input, if it is none."""
    numeric = pd.api.types.is_numeric_dtype(cells)
    words = set() if numeric else set(words_of(cells.drop_duplicates()))
    present = {word for word in words if word.lower() not in MISSING}
    if len(present) > _FEW and all(map(_OTHER_DATE.fullmatch, present)):
        return "dates that are not written as 2020-01-28"
    if categories is not None:
        identifies = len(categories) > max(_FEW, len(cells) / 2)
    else:
        many = cells.is_unique or (name[-2:].lower() == "id" and cells.nunique() > _MOST_CATEGORIES)
        fractions = cells.dtype.kind == "f" and (cells % 1).any()
        identifies = bool(_ID_NAME.fullmatch(name)) and many and not fractions
    empty = cells.isna().all() or (words and not present and categories is None)
    return "ids, free text or empty" if identifies or empty else None


def match_columns(table: pd.DataFrame, schema: Mapping[str, Any]) -> dict[str, Any]:
    """The table's column for each of the schema's: of that very name, or else the only one that is
    spelt alike.
    """
    named = (schema[key] for key in OPTIONS if schema.get(key))
    wanted = [*schema["columns"], *schema.get("labels", ()), *named]
    found = {name: name for name in wanted if name in table}
    for key in _SPELLINGS:
        spare = [name for name in table if name not in found.values()]
        lacking = [name for name in dict.fromkeys(wanted) if name not in found]
        counts = Counter(map(key, [*spare, *lacking]))
        spelt = {key(name): name for name in spare}
        found |= {n: spelt[key(n)] for n in lacking if key(n) in spelt and counts[key(n)] == 2}
    return found


def input_columns(table: pd.DataFrame, schema: Mapping[str, Any], file: object) -> list[Any]:
    """The table's names for the model's inputs, in the model's order."""
    matched = match_columns(table, schema)
    found = [matched.get(name) for name in schema["columns"]]
    if absent := [name for name, own in zip(schema["columns"], found, strict=True) if own is None]:
        spare = [name for name in table if name not in matched.values()]
        raise InputError(
            f"{file} lacks {plural(len(absent), 'column')} that the model takes: {listing(absent)}."
            + f" It has {listing(spare)}, which the model does not." * bool(spare)
        )
    return found


def matrix(
    table: pd.DataFrame, schema: Mapping[str, Any], file: object
) -> tuple[np.ndarray, set[str]]:
    """(rows, columns): numbers with NaN for gaps, and categories as their positions or −1. Also the
    columns that hold a category which the schema lacks.
    """
    found = input_columns(table, schema, file)
    values, unseen = np.empty((len(table), len(found)), np.float32), set()
    for at, (name, own) in enumerate(zip(schema["columns"], found, strict=True)):
        if name in schema["categories"]:
            known, cells = schema["categories"][name], table[own]
            if schema.get("exact_codes"):
                values[:, at] = positions(cells, known)
            else:
                values[:, at] = codes(list(words_of(cells)), known)
            if (values[:, at] < 0).any() and len(known) < _MOST_CATEGORIES:
                unseen.add(name)
        else:
            if "dates" in schema and schema["encoded"]:
                _refuse_mixed_dates(table[own], name in schema["dates"], file)
            numbers = numbers_of(table[own], file, encoded=schema["encoded"])
            values[:, at] = numbers - schema["offsets"].get(name, 0)
    return values, unseen


def _refuse_mixed_dates(cells: pd.Series, dates: bool, file: object) -> None:
    """A number among dates may count days from any start, as a spreadsheet's do from 1900."""
    if not dates and pd.api.types.is_numeric_dtype(cells):
        return
    words = words_of(cells)
    present = (word for word in words.unique() if word.lower() not in MISSING)
    others = (w for w in present if bool(_DATE.match(w)) != dates and number_of(w) is not None)
    if odd := next(others, ""):
        of_dates = "dates. Write them as 2020-01-28: in a spreadsheet, format the cells as dates."
        holds = of_dates if dates else "numbers. Write all its cells alike."
        raise InputError(
            f"In {file}, {place_of(cells, int((words == odd).argmax()))} of {cells.name} is "
            f"{text_of(odd)}, but the column holds {holds}"
        )


def numbers_of(
    cells: pd.Series, file: object, *, encoded: bool, decimal: str | None = None
) -> np.ndarray:
    def refuse(at: int, problem: str, cure: str) -> InputError:
        outside = (
            "rayx invents no encoding for weights that it did not train: leave the column out with "
            "--drop, or prepare the inputs in --data file.py:function."
        )
        return InputError(
            f"In {file}, {place_of(cells, at)} of {cells.name} {problem}. "
            f"{cure if encoded else outside}"
        )

    if pd.api.types.is_numeric_dtype(cells):
        values = cells.to_numpy(dtype=float, na_value=np.nan)
    else:
        words = words_of(cells)
        parsed = {word: number_of(word, decimal) for word in words.unique()}
        odd = {
            w for w, value in parsed.items() if value is None or (_DATE.match(w) and not encoded)
        }
        if odd:
            places = np.flatnonzero(words.isin(odd))
            at = int(places[culprit(list(words.iloc[places]))])
            raise refuse(
                at,
                f"is {text_of(words.iloc[at])!r}, not a plain number",
                "If that means no value, name it in --missing. Otherwise write numbers as 1234.5 "
                "and dates as 2020-01-28, or give the column to --categorical, or to --drop.",
            )
        units = {unit_of(word) for word, value in parsed.items() if value == value}
        if len(units) > 1:
            at = int((words.map(unit_of) == max(units)).argmax())
            raise refuse(at, f"has a {max(units)} that other cells lack", "Write them all alike.")
        values = words.map(parsed).to_numpy(float)
    if (huge := np.abs(values) > 1e30).any():
        raise refuse(
            int(huge.argmax()), "is infinite or nearly so", "Empty the cell, or correct it."
        )
    if not encoded and np.isnan(values).any():
        raise refuse(int(np.isnan(values).argmax()), "is empty", "")
    return values


def fit_encoding(train: np.ndarray, schema: Mapping[str, Any]) -> dict[str, list[Any]]:
    """What `Preprocess` needs, from train alone."""
    known = np.ma.masked_invalid(train.astype(float))
    return {
        "centre": known.mean(0).filled(0).tolist(),
        "scale": [scale or 1.0 for scale in known.std(0).filled(1).tolist()],
        "gaps": np.isnan(train).any(0).tolist(),
        "levels": [len(schema["categories"].get(name, ())) for name in schema["columns"]],
    }
