"""Damaged copies of valid files end in a result or in an `InputError`, and in nothing else."""

import json
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rayx
from rayx.commands.sweep.spec import read_spec

PIECES = [
    b"",
    b"\n",
    b"\0",
    b"\xff",
    b'"',
    b",",
    b":",
    b"- ",
    b"[",
    b"}",
    b"&a ",
    b"*a",
    b"null",
    b"1e999",
    b"-1",
    b"{}",
    b"[]",
]
EDITS = st.lists(
    st.tuples(st.floats(0, 1), st.integers(0, 12), st.sampled_from(PIECES)), min_size=1, max_size=4
)
REPORTS = [
    {"loss": 1 / n, "training_iteration": n, "trial_id": "a_0", "config": {"lr": 0.1}}
    for n in (1, 2, 3)
]
TRIALS = pd.DataFrame(
    {"trial": range(6), "lr": [0.1, 0.2] * 3, "status": "finished", "loss": [0.5, 0.25, 2] * 2}
)


def as_bytes(suffix, folder):
    getattr(TRIALS, {"parquet": "to_parquet", "xlsx": "to_excel"}[suffix])(
        folder / f"t.{suffix}", index=False
    )
    return (folder / f"t.{suffix}").read_bytes()


def best(path):
    return rayx.analyze(path, metric="loss", mode="min").best


PARSERS = {
    "trial/result.json": (
        lambda _: "".join(f"{json.dumps(r)}\n" for r in REPORTS).encode(),
        lambda file: best(file.parent),
    ),
    "trial/progress.csv": (
        lambda _: pd.json_normalize(REPORTS).to_csv(index=False).encode(),
        lambda file: best(file.parent),
    ),
    "t.csv": (lambda _: TRIALS.to_csv(index=False).encode(), best),
    "t.parquet": (lambda folder: as_bytes("parquet", folder), best),
    "t.xlsx": (lambda folder: as_bytes("xlsx", folder), best),
    "spec.yaml": (
        lambda _: (Path(__file__).parents[1] / "examples" / "optimizers.yaml").read_bytes(),
        lambda file: read_spec(file, None).spaces(),
    ),
}


@pytest.mark.parametrize("examples", [25, pytest.param(400, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", PARSERS)
def test_a_damaged_file(name, examples, tmp_path):
    (make, parse), file = PARSERS[name], tmp_path / name
    file.parent.mkdir(exist_ok=True)
    (file.parent / "params.json").write_text('{"lr": 0.1}')
    file.write_bytes(clean := make(tmp_path))
    assert parse(file)

    @settings(max_examples=examples)
    @given(EDITS)
    def damage(edits):
        content = bytearray(clean)
        for where, length, piece in edits:
            at = int(where * len(content))
            content[at : at + length] = piece
        file.write_bytes(content)
        with suppress(rayx.InputError):
            parse(file)

    damage()
