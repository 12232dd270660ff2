import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rayx
from rayx import InputError

CLEAN = """\
method,seed,lr,test_accuracy
Adám,1,0.001,90.5
Adám,2,0.001,91.5
SGD,1,0.1,
SGD,2,0.1,1089.25
"""
SEMICOLONS = CLEAN.replace(",", ";")


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        (tmp_path / "t.csv").write_bytes(
            content if isinstance(content, bytes) else content.encode()
        )
        return rayx.read_trials(tmp_path / "t.csv", **options)

    return read


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-le"),
        CLEAN.encode("cp1252"),
        gzip.compress(CLEAN.encode(), mtime=0),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("\nSGD", "\n,,,\n\nSGD"),
        CLEAN.replace("0.1,\n", "0.1,#N/A\n"),
        CLEAN.replace("1089.25", '"1,089.25"'),
        CLEAN.rstrip(),
        "Results of March,,,\n\n" + CLEAN + "\nExported by the lab\n",
        "sep=;\n" + SEMICOLONS,
        SEMICOLONS.replace(".", ","),
        SEMICOLONS.replace(".5", ",5").replace(".25", ",25"),
        SEMICOLONS.replace(".", ",").replace("1089", "1.089"),
    ],
)
def test_a_table_as_people_save_it_reads_like_the_clean_one(read, saved):
    clean = read(CLEAN)
    assert clean["test_accuracy"].fillna(0).tolist() == [90.5, 91.5, 0, 1089.25]
    pd.testing.assert_frame_equal(read(saved), clean)


def test_parquet_and_json_lines_read_alike(read):
    clean = read(CLEAN)
    table = clean.drop(columns=["trial", "status"])
    for content in (
        table.to_parquet(),
        table.to_json(orient="records", lines=True),
        table.to_json(orient="records"),
    ):
        pd.testing.assert_frame_equal(read(content), clean)
    cut = read(
        '{"config": {"lr": 1}, "loss": NaN}\n{"config": {"lr": 2}, "loss": 3}\n{"config": {"l'
    )
    assert (cut["config/lr"].tolist(), cut.attrs["skipped"]) == (
        [1, 2],
        {"cut or damaged lines": 1},
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('a,acc\nx,"1,234"\ny,"2,345"\n', "line 2 of t.csv has '1,234'"),
        ("a,acc\nx,0.9\ny,91%\n", "line 3 of t.csv has '91%'"),
        ("a,acc\nx,0.9\ny,0,8\nz,0.7\n", "Line 3 of t.csv has 3 cells"),
        ("a,acc,acc\nx,1,2\n", "more than one column called acc"),
        ("1,2\n3,4\n", "no header row"),
        (b"\x80\x04pickle", "pickle"),
    ],
)
def test_an_ambiguous_table_is_refused_with_the_cause(tmp_path, content, message):
    (tmp_path / "t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(InputError, match=message):
        rayx.analyze(tmp_path / "t.csv", metric="acc", mode="max")


@pytest.mark.parametrize(
    ("where", "trials"),
    [
        ("method=sgd", [2, 3]),
        ("Test Accuracy >= 91.5", [1, 3]),
        (["lr=1e-3", "seed!=1"], [1]),
        ("seed=1,2", [0, 1, 2, 3]),
        ({"seed": 2}, [1, 3]),
    ],
)
def test_filters(read, where, trials):
    assert read(CLEAN, where=where)["trial"].tolist() == trials


def test_a_filter_is_never_run_as_code(read):
    with pytest.raises(InputError, match="is not a number"):
        read(CLEAN, where="lr<__import__('os').getpid()")


def test_averaging_over_seeds_does_not_flatter_a_config_that_failed_once(read):
    table = read(CLEAN, metric="test_accuracy", average_over="seed")
    assert table["test_accuracy"].fillna(0).tolist() == [91, 0]
    assert (table["test_accuracy_std"][0], table["seeds"].tolist()) == (
        pytest.approx(0.5**0.5),
        [2, 2],
    )


PIECES = st.sampled_from(
    [
        *',;\t\n\r"#%{}[]: ',
        "acc",
        "a",
        "1",
        "0.5",
        "1,5",
        "nan",
        "é",
        "\0",
        '"acc":',
        "status",
        "trial",
    ]
)


@settings(max_examples=400)
@given(st.lists(PIECES, max_size=25).map("".join), st.sampled_from(["", "a,acc\n", '{"acc": 1}\n']))
def test_any_text_ends_in_a_result_or_a_clear_error(tmp_path_factory, text, start):
    file = tmp_path_factory.getbasetemp() / "any.csv"
    file.write_text(start + text)
    try:
        assert rayx.analyze(file, metric="acc", mode="max").trials > 0
    except InputError as error:
        assert "any.csv" in str(error) or "acc" in str(error)


def test_tables_of_other_tools():
    table = pd.DataFrame(
        {
            "state": ["COMPLETE", "PRUNED", "KILLED", "WAITING"],
            "params.lr": ["0.0001", "0.1", "0.1", "0.1"],
            "params.hidden": [[8, 8], [8], {"a": 1}, None],
            "lr": [0, 0, 0, 0],
            "metrics.val_loss": [3, 2, 1, None],
            "mean_test_neg_log_loss": [-3, -2, -1, None],
        }
    )
    assert rayx.read_trials(table, where="lr!=1e-4")["status"].tolist() == [
        "pruned",
        "failed",
        "running",
    ]
    found = rayx.analyze(table, metric="val_loss")
    assert (found.best["value"], found.best["status"]) == (3, "finished")
    with pytest.raises(InputError, match="--mode"):
        rayx.analyze(table, metric="mean_test_neg_log_loss")


def test_averaging_never_merges_configs_that_it_cannot_tell_apart():
    table = pd.DataFrame(
        {"loss": ["l1", "l1", "l2", "l2"], "seed": [0, 1, 0, 1], "acc": [1, 2, 3, 4]}
    )
    with pytest.raises(InputError, match="--params"):
        rayx.read_trials(table, average_over="seed")
    assert rayx.read_trials(table, average_over="seed", params="loss")["acc"].tolist() == [1.5, 3.5]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("pooling,lr,acc\nmax,0.1,1\nmean,0.1,2\nmean,0.2,3\n", [1, 2, 3]),
        ("run,state,a,b,acc\n#1,ok,1,1,1\n#2,crashed,,,\n#3,ok,1,1,3\n", [1, np.nan, 3]),
        ("run;lr;acc\na;0,1;1,5 %\nb;0,1;#NV\nMittelwert;0,1;1,5 %\n", [1.5, np.nan]),
    ],
)
def test_trials_are_told_from_totals_and_comments(text, expected, tmp_path):
    (tmp_path / "t.csv").write_text(text)
    np.testing.assert_equal(rayx.read_trials(tmp_path / "t.csv")["acc"].to_numpy(), expected)
