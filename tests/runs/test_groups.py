"""--protected, --by and --groups find the same group for each sample."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import rayx
from rayx import InputError
from rayx.commands.alternatives.protected import read_groups
from rayx.commands.alternatives.settings import AlternativesSettings
from rayx.models.reference import load_reference
from rayx.tables.groups import as_groups

RANDOM, ROWS = np.random.default_rng(0), 600
LOANS = pd.DataFrame({"applicant": [f"A{n}" for n in range(ROWS)], "x": RANDOM.normal(size=ROWS)})
LOANS["y"] = (LOANS.x + RANDOM.normal(0, 0.5, ROWS) > 0).astype(int)
LOANS["split"] = np.resize(["train", "val", "test"], ROWS)
PEOPLE = LOANS[["applicant"]].assign(region=np.where(LOANS.x > 0.2, "NA", "EU"))
SHUFFLED = LOANS.sample(frac=1, random_state=0)
MODEL = LogisticRegression().fit(LOANS[["x"]][::3], LOANS.y[::3])
READING = {"label": "y", "split_column": "split"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("groups")
    SHUFFLED.to_csv(folder / "loans.csv", index=False)
    PEOPLE.sort_values("applicant").to_csv(folder / "people.csv", index=False)
    PEOPLE.drop(index=2).to_csv(folder / "fewer.csv", index=False)
    options = {"id_column": "applicant", "protected": PEOPLE.region, "stages": 1, "steps": 1}
    rayx.alternatives(MODEL, SHUFFLED, folder / "run", **READING, **options)
    return folder


def sources(folder):
    by_id = PEOPLE.set_index("applicant").region.sort_index()
    in_order = PEOPLE.region[SHUFFLED.index].to_numpy()
    return [f"{folder}/people.csv:region", PEOPLE.region, by_id, PEOPLE[::-1], in_order]


def protected(data, source, **options):
    settings = AlternativesSettings.parse(**READING, **options)
    splits = load_reference(MODEL, {"data": data}, settings).splits
    groups = read_groups(source, splits, splits.task, settings)
    return np.array(groups.names)[groups.of["test"]].tolist()


def test_protected_groups_are_joined(folder):
    expected = PEOPLE.region[SHUFFLED.index[SHUFFLED.split == "test"]].tolist()
    for source in sources(folder):
        assert protected(SHUFFLED, source, id_column="applicant") == expected
    assert protected(folder / "loans.csv", sources(folder)[0]) == expected  # By a shared column.
    with pytest.raises(InputError, match="no row with applicant A2"):
        protected(SHUFFLED, f"{folder}/fewer.csv:region", id_column="applicant")
    with pytest.raises(InputError, match="shuffled index"):
        protected(folder / "loans.csv", PEOPLE.region[::-1])


def test_analyze_and_predict_join_alike(folder):
    test = LOANS[LOANS.split == "test"]
    rates = pd.Series(MODEL.predict(test[["x"]]), test.index).groupby(PEOPLE.region).mean()
    for source in sources(folder):
        found = rayx.analyze(folder / "run", by=source).by
        assert {g["group"]: g["selection_rate"] for g in found["groups"]} == pytest.approx(
            rates.to_dict()
        )
        options = {"model": MODEL, "coverage": 0.8, "by": source, "groups": source}
        rayx.predict(folder / "run", SHUFFLED, folder / "p.csv", **options)
        written = pd.read_csv(folder / "p.csv", keep_default_na=False).set_index("sample")
        assert written.group[test.applicant].tolist() == PEOPLE.region[test.index].tolist()
    with pytest.raises(InputError, match="no row with applicant A2"):
        rayx.analyze(folder / "run", by=f"{folder}/fewer.csv:region")


def test_a_column_called_class_is_ambiguous(folder):
    new = LOANS.assign(**{"class": PEOPLE.region})

    def predict(by, **options):
        out = folder / "c.csv"
        rayx.predict(folder / "run", new, out, model=MODEL, coverage=0.8, by=by, **options)
        return pd.read_csv(out, keep_default_na=False)

    with pytest.raises(InputError, match=r"--by classes .* --by column:class"):
        predict("class")
    assert "group" not in predict("classes")
    assert set(predict(PEOPLE.region, groups="column:class").group) == {"EU", "NA"}


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["EU", "NA", "", "n/a"], ["EU", "NA", "(missing)", "(missing)"]),
        (["male", "Male ", "male", "NA", "?", "none"], [*["male"] * 3, *["(missing)"] * 2, "none"]),
        (
            ["1.0", 1, 1.0, "2.50", "10", "01", None],
            ["1", "1", "1", "2.5", "10", "01", "(missing)"],
        ),
        (np.float32([0.1, np.nan]), ["0.1", "(missing)"]),
    ],
)
def test_which_groups_are_missing_or_the_same(cells, expected):
    assert as_groups(pd.Series(cells), "--by").tolist() == expected
