"""Pipelines of common steps, in any order, over columns of every type.

Each is audited from a frame and from a file. No expected value passes through rayx.
"""

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, StandardScaler

import rayx
from fitted import halves

fairlearn = pytest.importorskip("fairlearn.metrics")
pytestmark = pytest.mark.filterwarnings("ignore")

ROWS = 640
COLUMNS = {
    "int": lambda k: k + 1,
    "small int": lambda k: k.astype("int8"),
    "float": lambda k: k * 1.5,
    "float32 with gaps": lambda k: np.where(k == 0, np.nan, k / 10).astype("float32"),
    "nullable int": lambda k: pd.array([None, 1, 2, 3], "Int64")[k],
    "bool": lambda k: k > 1,
    "nullable bool": lambda k: pd.array([None, False, True, True], "boolean")[k],
    "spaced": lambda k: np.array([" a", "a", "A ", " b c"], object)[k],
    "words for gaps": lambda k: np.array(["NA", "", "none", np.nan], object)[k],
    "string": lambda k: pd.array(["x", "y,z", 'the "z"', "ü"], "string")[k],
    "postcode": lambda k: np.array(["01500", "02600", "37000", "48000"])[k],
    "percent": lambda k: np.array(["0.5%", "1.5%", "Waived", "3.5%"])[k],
    "category": lambda k: pd.Categorical.from_codes(k, ["top", "low", "mid", "fair"]),
    "ordered": lambda k: pd.Categorical.from_codes(k, [30, 10, 20, 40], ordered=True),
    "bins": lambda k: pd.cut(25 + 10 * k, [20, 30, 40, 50, 60]),
    "date": lambda k: pd.Timestamp("2021-01-10") + pd.to_timedelta(91 * k, "D"),
    "date with a zone": lambda k: pd.Timestamp("2021-01-10", tz="CET") + pd.to_timedelta(k, "D"),
    "duration": lambda k: pd.to_timedelta(k, "h"),
}


# Steps from one column to one column. They are named, so that an export can be pickled.
def as_text(x):
    return x.astype(object).map(str)


def first_three(x):
    return as_text(x).apply(lambda cells: cells.str[:3])


def lower_case(x):
    return x.apply(lambda cells: cells.str.lower())


def length(x):
    return as_text(x).apply(lambda cells: cells.str.len())


def coerced(x):
    return x.apply(pd.to_numeric, errors="coerce").astype(float)


def without_percent(x):
    return x.apply(lambda cells: cells.str.rstrip("%"))


def as_float(x):
    return x.astype(float)


def as_dates(x):
    return x.apply(pd.to_datetime, format="ISO8601")


def day(x):
    return x.apply(lambda cells: cells.dt.dayofyear)


def codes(x):
    return x.apply(lambda cells: cells.cat.codes)


def is_gap(x):
    return x.isna()


def with_ratio(x):
    return x.assign(amount=x.amount / 2)


FUNCTIONS = [as_text, first_three, lower_case, length, coerced, without_percent, as_float]
FUNCTIONS += [as_dates, day, day, codes, is_gap]


def steps_for(cells, random):
    """Random steps that work on that column and keep some of what it tells, then an encoder."""
    for _ in range(300):
        middle = [FunctionTransformer(each) for each in FUNCTIONS]
        middle += [SimpleImputer(strategy=how) for how in ("most_frequent", "constant", "mean")]
        ends = (
            OneHotEncoder(handle_unknown="ignore", sparse_output=False),
            OrdinalEncoder(),
            StandardScaler(),
        )
        chosen = [middle[at] for at in random.permutation(len(middle))[: random.integers(4)]]
        imputers = [
            each.set_output(transform="pandas") for each in chosen if hasattr(each, "strategy")
        ]
        steps = make_pipeline(*chosen, ends[random.integers(3)])
        try:
            made = np.asarray(steps.fit_transform(cells), float)
        except (TypeError, ValueError, AttributeError):
            continue
        if np.isfinite(made).all() and np.ptp(made, axis=0).any() and len(imputers) < 2:
            return steps
    pytest.fail(f"No steps were found for {cells.dtypes}.")


def audit_case(seed, source, folder):
    """A fitted model, the table as it sees it, what rayx is given, and the model's columns."""
    random = np.random.default_rng([seed, source == "file"])
    names = [list(COLUMNS)[(3 * seed + at) % len(COLUMNS)] for at in range(3)]
    kinds, amount = random.integers(4, size=(3, ROWS)), random.normal(size=ROWS).round(3)
    table = pd.DataFrame({n: COLUMNS[n](k) for n, k in zip(names, kinds, strict=True)})
    score = 2 * amount + (kinds - 1.5).sum(0) + random.logistic(size=ROWS)
    table = halves(
        table.assign(amount=amount, good=(score > 0) * 1, group=np.where(kinds[0] > 1, "u", "v"))
    )
    given, taken = table, [*names, "amount"]
    if source == "file":
        table.to_csv(given := folder / "table.csv", index=False)
        table = pd.read_csv(given)
    train = table[table.split == "train"]
    parts = [(steps_for(train[[name]], random), [name]) for name in names]
    last = [
        LogisticRegression(max_iter=500),
        HistGradientBoostingClassifier(max_iter=15, max_depth=3),
    ]
    first = [FunctionTransformer(with_ratio)] * random.integers(2)
    columns = make_column_transformer(*parts, remainder="passthrough")
    model = make_pipeline(*first, columns, last[random.integers(2)])
    return model.fit(train[taken], train.good), table, given, taken


def check(seed, source, folder):
    model, table, given, taken = audit_case(seed, source, folder)
    train, test = table[table.split == "train"], table[table.split == "test"]
    threshold, how = [0.5, 0.15, 0.7][seed % 3], {"label": "good", "split_column": "split"}
    deciding = FixedThresholdClassifier(model, threshold=threshold).fit(train[taken], train.good)
    if seed % 6 == 4:
        model = deciding = TunedThresholdClassifierCV(model, cv=2).fit(train[taken], train.good)
    elif seed % 2:
        model = deciding
    else:
        how["threshold"] = threshold
    expected = deciding.predict(test[taken])

    found = rayx.contest(model, given, folder / "run", limit=3, ranges=False, steps=4, **how)
    rayx.predict(found.out, given, folder / "p.csv", model=model)
    assert list(pd.read_csv(folder / "p.csv").reference) == list(expected)
    assert found.reference["test_accuracy"] == pytest.approx(np.mean(expected == test.good))

    cases = rayx.open_run(found.out).cases
    assert list(map(int, cases.prediction)) == list(expected[:3]) and cases.member.notna().all()
    for at, member in enumerate(cases.member):
        rayx.export(found.out, file := folder / f"{at}.joblib", model=model, member=int(member))
        assert joblib.load(file).predict(test[taken].iloc[[at]])[0] != expected[at]

    fairer = rayx.alternatives(
        model, given, folder / "fair", protected="group", stages=1, steps=1, **how
    )
    rates = {
        name: getattr(fairlearn, name)
        for name in ("selection_rate", "true_positive_rate", "false_positive_rate")
    }
    theirs = fairlearn.MetricFrame(
        metrics=rates, y_true=test.good, y_pred=expected, sensitive_features=test.group
    )
    ours = pd.DataFrame(fairer.reference["groups"]).set_index("group")[list(rates)]
    np.testing.assert_allclose(ours.loc[theirs.by_group.index], theirs.by_group, atol=1e-12)


QUICK = {(0, "file"), (1, "file"), (2, "frame"), (3, "frame"), (4, "file"), (5, "frame")}
"""Each way of giving a threshold, and each source."""


@pytest.mark.parametrize(
    ("seed", "source"),
    [
        pytest.param(seed, source, marks=() if (seed, source) in QUICK else pytest.mark.slow)
        for seed in range(36)
        for source in ("frame", "file")
    ],
)
def test_decisions_rates_and_witnesses_are_the_pipelines_own(seed, source, tmp_path):
    check(seed, source, tmp_path)


def test_a_file_gives_a_model_the_types_that_its_frame_had(tmp_path):
    """pandas would read these as text, or as whole numbers."""
    random = np.random.default_rng(0)
    kinds = random.integers(4, size=(5, ROWS))
    names = ["date", "category", "bins", "postcode", "float"]
    table = pd.DataFrame({n: COLUMNS[n](k) for n, k in zip(names, kinds, strict=True)})
    table = halves(
        table.assign(float=2.0 * kinds[4], good=kinds.sum(0) + random.logistic(size=ROWS) > 7)
    )
    steps = [
        (day, "date"),
        (codes, "category"),
        (codes, "bins"),
        (first_three, "postcode"),
        (as_text, "float"),
    ]
    parts = [(make_pipeline(FunctionTransformer(f), OneHotEncoder()), [name]) for f, name in steps]
    model = make_pipeline(make_column_transformer(*parts), LogisticRegression()).fit(
        table[names], table.good
    )
    run = rayx.contest(
        model, table, tmp_path / "run", label="good", split_column="split", limit=1
    ).out
    new = table[names].iloc[:3]
    new.to_csv(tmp_path / "new.csv", index=False, float_format="%g")
    rayx.predict(run, tmp_path / "new.csv", tmp_path / "p.csv", model=model, member=0)
    member = rayx.open_run(run).members[0].estimator(model)
    written = pd.read_csv(tmp_path / "p.csv").filter(like="p_").iloc[:, 1]
    np.testing.assert_allclose(written, member.predict_proba(new)[:, 1], atol=1e-5)


def test_a_row_on_the_threshold_is_decided_as_the_model_decides_it(tmp_path):
    table = halves(pd.DataFrame({"x": np.resize([-1.0, 0, 1, 0, 2], 400)}))
    table["good"] = table.x + np.random.default_rng(0).logistic(size=400) / 2 > 0
    plain = LogisticRegression(fit_intercept=False).fit(table[["x"]], table.good)
    at_least = FixedThresholdClassifier(plain).fit(table[["x"]], table.good)
    for name, model in {"above": plain, "at least": at_least}.items():
        found = rayx.contest(
            model, table, tmp_path / name, label="good", split_column="split", limit=1
        )
        assert found.reference["test_accuracy"] == pytest.approx(
            model.score(table[["x"]][3::4], table.good[3::4])
        )
