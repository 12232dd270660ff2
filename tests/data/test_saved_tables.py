"""Random tables, saved in the ways that people save them, give the same rows or an error."""

import csv
import io
from unittest.mock import patch

import numpy as np
import pandas as pd
from hypothesis import assume, event, given, settings
from hypothesis import strategies as st

from rayx import InputError
from rayx.core.location import Location
from rayx.models.reference import load_reference
from rayx.settings import TrainSettings
from rayx.tables import frames
from rayx.tables.header import Hints

IDS = [
    "1.10",
    "1.1",
    "31101E1",
    "007",
    "7",
    "A-1",
    "Zoë",
    "12345678901234567890",
    "NA",
    "#4",
    "Ann Lee",
]
NOTES = [
    "",
    "fine",
    "a, b",
    "a; b",
    'a 5" disk',
    '"big',
    'small"',
    '"so" so',
    "one\ntwo",
    "it's",
    "1,2,3",
]
ROWS = st.lists(
    st.fixed_dictionaries(
        {
            "case": st.sampled_from(IDS),
            "amount": st.none() | st.integers(-(10**6), 10**6).map(lambda n: n / 100),
            "count": st.integers(0, 5000),
            "code": st.sampled_from(["1.1", "1.10", "01", "1", "2E3"]),
            "note": st.sampled_from(NOTES),
        }
    ),
    min_size=1,
    max_size=30,
)
WAYS = st.fixed_dictionaries(
    {
        "order": st.permutations(["case", "amount", "count", "code", "note"]),
        "marks": st.sampled_from([",.", ";,", ";.", "\t.", "\t,", "|.", ",,"]),
        "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, "by hand"]),
        "encoding": st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
        "ending": st.sampled_from(["\n", "\r\n"]),
        "gap": st.sampled_from(["", "NA", "?"]),
        "above": st.sampled_from(["", "Loans of March\n\n"]),
        "below": st.sampled_from(["", "\n", "\nExported by the office\n"]),
        "header": st.booleans(),
        "trimmed": st.booleans(),
        "in_parts": st.booleans(),
    }
)


def saved(rows, way):
    """By hand, cells are joined without any quotes, and may lose their empty ends."""
    (separator, decimal), text = way["marks"], io.StringIO()
    lines = [way["order"]] * way["header"]
    for row in rows:
        amount = (
            way["gap"] if row["amount"] is None else f"{row['amount']:.2f}".replace(".", decimal)
        )
        lines.append([str({**row, "amount": amount}[key]) for key in way["order"]])
    if way["quoting"] == "by hand":
        joined = (separator.join(cells).replace("\n", " ") for cells in lines)
        text.writelines(
            f"{line.rstrip(separator) if way['trimmed'] else line}\n" for line in joined
        )
    else:
        csv.writer(
            text, delimiter=separator, quoting=way["quoting"], lineterminator="\n"
        ).writerows(lines)
    whole = way["above"] + text.getvalue() + way["below"]
    return whole.replace("\n", way["ending"]).encode(way["encoding"])


@settings(max_examples=500)
@given(ROWS, WAYS)
def test_the_same_rows_and_ids_come_back_or_an_error(tmp_path_factory, rows, way):
    if way["quoting"] == "by hand":
        # No reader can tell if all rows are shifted alike, or one gains a cell and loses another.
        shifted = [way["marks"][0] in row["note"] for row in rows]
        assume(way["marks"] != ",," and not (any if way["trimmed"] else all)(shifted))
    file = tmp_path_factory.getbasetemp() / "saved.csv"
    file.write_bytes(saved(rows, way))
    hints = Hints(
        samples=True, columns=() if way["header"] else way["order"], text=["case", "code"]
    )
    sizes = {"_PART_BYTES": 64, "_PART_CELLS": 20} if way["in_parts"] else {"_PART_CELLS": 10**6}
    try:
        with patch.multiple(frames, **sizes):
            table = pd.concat(frames.frames_in(Location.of(file), "saved.csv", hints))
    except InputError as error:
        event("refused")
        assert way["quoting"] == "by hand" and "saved.csv" in str(error)
        return
    if way["quoting"] == "by hand" and not set(way["order"]) <= set(table):
        return  # Whoever asks for the columns names those that it lacks.
    for key in ("case", "code", "count"):
        assert table[key].tolist() == [row[key] for row in rows]
    amounts = [np.nan if row["amount"] is None else row["amount"] for row in rows]
    np.testing.assert_array_equal(
        table["amount"].replace(["NA", "?"], np.nan).astype(float), amounts
    )


def test_the_rows_of_a_repeated_id_stay_in_one_split():
    random = np.random.default_rng(0)
    visits = pd.DataFrame({"patient": np.arange(300) // 3, "dose": random.normal(size=300)})
    visits["label"] = visits.dose > 0
    splits = load_reference("linear", {"data": visits}, TrainSettings(id_column="patient")).splits
    patients = [set(visits.patient[splits[name].rows]) for name in ("train", "val", "test")]
    assert sum(map(len, patients)) == len(set.union(*patients)) == 100
