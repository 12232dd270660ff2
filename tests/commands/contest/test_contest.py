"""Witnesses of networks, checked with plain PyTorch, and what a run does with its cases."""

import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file

import networks
import rayx
from rayx import InputError
from rayx.commands.contest import cases as cases_module
from rayx.film.gradients import Curvature
from support import blob_splits, blobs, cli_json, run_cli

DATA = blob_splits()
X, VAL = torch.tensor(DATA["test"][0]), [torch.tensor(part) for part in DATA["val"]]


def fitted(build, data=DATA, loss=F.cross_entropy):
    torch.manual_seed(0)
    model, (x, y) = build(), map(torch.tensor, data["train"])
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(60):
        optimizer.zero_grad()
        loss(model(x.clone()), y).backward()
        optimizer.step()
    return model.eval()


def contest(model, out, data=DATA, **options):
    found = rayx.contest(model, data, out, **{"limit": 12, "steps": 8} | options)
    return found, rayx.open_run(out)


@torch.no_grad()
def confirm(run, model, inputs=X):
    """Each row of cases.csv, from the loaded witness alone."""
    table = pd.read_csv(f"{run.record.root}/cases.csv")
    own = F.cross_entropy(model(VAL[0].clone()), VAL[1])
    log_p = model(VAL[0].clone()).log_softmax(1)
    assert table["prediction"].tolist() == model(inputs.clone()).argmax(1)[: len(table)].tolist()
    every = [member.load(model) for member in run.members]
    flips = np.array(
        [each(inputs.clone()).argmax(1) != model(inputs.clone()).argmax(1) for each in every]
    )
    log_qs = (each(VAL[0].clone()).log_softmax(1) for each in every)
    kls = np.array(
        [float(F.kl_div(q, log_p, log_target=True, reduction="batchmean") / own) for q in log_qs]
    )
    for at, row in table.iterrows():
        witness = run.members[row["member"]].load(model)
        assert witness(inputs.clone())[at].argmax() == row["rival"] != row["prediction"]
        logits = witness(VAL[0].clone())
        assert row["flip_cost"] == pytest.approx(
            float(F.cross_entropy(logits, VAL[1]) / own - 1), abs=1e-5
        )
        flipping = kls[flips[:, at]].min()
        assert flipping - 1e-5 <= row["divergence"] <= kls[row["member"]] + 1e-5
        assert row["divergence"] == pytest.approx(flipping, abs=1e-5) or "source" in table
        extra = F.cross_entropy(logits, VAL[1], reduction="none") - F.nll_loss(
            log_p, VAL[1], reduction="none"
        )
        error = extra.std(correction=0) / len(extra) ** 0.5 / own
        assert row["flip_cost_error"] == pytest.approx(float(error), abs=1e-5)


@pytest.fixture(scope="module")
def model():
    return fitted(networks.small_mlp)


@pytest.fixture(scope="module")
def contested(model, tmp_path_factory):
    return contest(model, tmp_path_factory.mktemp("contest"), limit=48)


def test_every_witness_flips_its_case_at_the_stated_cost(contested, model):
    found, run = contested
    confirm(run, model)
    table = run.cases
    assert table["contested"].tolist() == (table["flip_cost"] <= 0.05).tolist()
    assert 0 < found.contested == table["contested"].sum() < found.cases == 48
    assert found.curve["ambiguity"] == [
        (table["flip_cost"] <= e).mean() for e in found.curve["epsilon"]
    ]
    assert sum(row["cases"] for row in found.by_class) == 48
    assert not found.exact


@torch.no_grad()
def test_a_case_gets_the_cheapest_witness_that_flips_it_and_all_widen_its_range(contested, model):
    _, run = contested
    probs = torch.stack([m.load(model)(X[:48]).softmax(1) for m in run.members])
    costs, own = np.array([m.flip_cost for m in run.members]), model(X[:48]).argmax(1)
    least = np.where(probs.argmax(2) != own, costs[:, None], np.inf).min(0)
    assert run.cases["flip_cost"].to_numpy() == pytest.approx(least)
    assert run.cases["member"].nunique() < 48
    followed = probs[costs <= 0.05][:, range(48), own].numpy()
    assert (run.cases["viable_low"] <= followed.min(0) + 1e-5).all()
    assert (run.cases["viable_high"] >= followed.max(0) - 1e-5).all()
    assert run.cases["viable_range"].mean() > np.ptp(followed, axis=0).mean()


@torch.no_grad()
def test_holding_on_test_data_is_measured(contested, model):
    _, run = contested
    y = torch.tensor(DATA["test"][1])
    for row in run.cases.itertuples():
        ratio = F.cross_entropy(run.members[row.member].load(model)(X), y) / F.cross_entropy(
            model(X), y
        )
        assert row.holds_on_test == (ratio <= 1.05)


def test_steps_make_witnesses_cheaper(contested, model, tmp_path):
    _, projected = contest(model, tmp_path, limit=48, steps=0, ranges=False)
    assert (
        contested[1].trials["val_divergence"].mean()
        < 0.9 * projected.trials["val_divergence"].mean()
    )
    assert "viable_range" not in projected.cases


def test_a_witness_exports_as_plain_weights(contested, model, tmp_path):
    found, run = contested
    row = run.cases.iloc[3]
    rayx.export(found.out, tmp_path / "w.safetensors", member=int(row["member"]), model=model)
    plain = networks.small_mlp()
    plain.load_state_dict(load_file(tmp_path / "w.safetensors"))
    assert plain(X)[3].argmax() == row["rival"]


def test_labels_of_cases_play_no_part(contested, model, tmp_path):
    _, run = contest(model, tmp_path, cases=DATA["test"][0][:48], limit=None)
    assert "label" not in run.cases
    assert run.cases["flip_cost"].tolist() == contested[1].cases["flip_cost"].tolist()


def test_the_pool_and_a_resumed_run_end_like_this_process(contested, model, ray_session, tmp_path):
    found, run = contest(model, tmp_path / "pool", limit=48, evaluators=2)
    assert found.evaluators == 2
    assert list((tmp_path / "pool/tune").iterdir())
    pd.testing.assert_frame_equal(run.cases, contested[1].cases, atol=1e-4)
    shutil.copytree(contested[0].out, cut := tmp_path / "cut")
    for name in (
        "summary.json",
        "cases.csv",
        "shards/000001/shard.json",
        "shards/000002/shard.json",
    ):
        (cut / name).unlink()
    assert rayx.open_run(cut).summary.cases == rayx.analyze(cut).contest["cases"] == 16
    with pytest.raises(InputError, match="stopped among other cases"):
        rayx.resume(cut, model=model, data=DATA, cases=blobs(2, seed=9)[0])
    rayx.resume(cut, model=model, data=DATA)
    pd.testing.assert_frame_equal(rayx.open_run(cut).cases, contested[1].cases)


def test_cases_are_added_without_a_new_curvature(contested, model, tmp_path, monkeypatch):
    shutil.copytree(contested[0].out, out := tmp_path / "run")
    monkeypatch.delattr(Curvature, "estimate")
    new = np.concatenate([blobs(2, seed=9)[0], DATA["test"][0][:1]])
    for _ in range(2):
        found = rayx.resume(out, model=model, data=DATA, cases=new)
        assert (found.cases, len(found.answers), len(rayx.open_run(out).trials)) == (51, 3, 50)
    run = rayx.open_run(out)
    pd.testing.assert_frame_equal(
        run.cases[:48].drop(columns=["source"]), contested[1].cases, check_dtype=False
    )
    assert run.cases["member"].iloc[-1] == run.cases["member"].iloc[0]
    confirm(run, model, torch.cat([X[:48], torch.tensor(new)]))
    with pytest.raises(InputError, match=r"rayx resume .* --cases"):
        contest(model, out)


def test_a_limit_is_raised_and_blocks_keep_the_work_linear(model, tmp_path, monkeypatch):
    monkeypatch.setattr(cases_module, "_BLOCK", 5)
    contest(model, tmp_path, limit=7)
    assert rayx.resume(tmp_path, model=model, data=DATA, limit=13).cases == 13
    run = rayx.open_run(tmp_path)
    confirm(run, model)
    stack = run.record.stack("sheet_predicted")
    assert [stack.of([trial]).shape[1] for trial in range(13)] == [5] * 5 + [2] * 2 + [5] * 5 + [1]


@pytest.mark.parametrize("build", [networks.Branching, networks.InPlace, networks.Pooling])
def test_awkward_models(build, tmp_path):
    confirm(contest(model := fitted(build), tmp_path, limit=3)[1], model)


class NoGradients(networks.Branching):
    squashed = False

    def forward(self, x):
        with torch.set_grad_enabled(self.training):
            return 5 * (super().forward(x) / 5).tanh() if self.squashed else super().forward(x)


def test_a_model_without_gradients_moves_its_last_layer_or_is_refused(tmp_path):
    found, run = contest(model := fitted(NoGradients), tmp_path / "a", limit=3)
    assert any("gives no gradients" in notice for notice in found.notices)
    assert not found.exact
    confirm(run, model)
    model.squashed = True
    with pytest.raises(InputError, match=r"no gradients.*rayx rashomon"):
        contest(model, tmp_path / "b")


class Overruled(networks.Branching):
    def forward(self, x):
        return super().forward(x) * (x[:, :1] < 20) + F.one_hot(torch.tensor(0), 3) * (
            x[:, :1] >= 20
        )


def test_a_case_that_cannot_be_flipped_is_not_called_safe(tmp_path, capsys):
    from rayx.cli import shows

    found, run = contest(fitted(Overruled), tmp_path, cases=np.full((1, 6), 50, np.float32))
    assert (found.no_witness, found.contested, run.members) == (1, 0, [])
    assert (
        pd.read_csv(tmp_path / "cases.csv")[["member", "flip_cost", "rival"]].isna().all(axis=None)
    )
    shows.of_a_run("contest", found)
    said = capsys.readouterr().out + " ".join(
        rayx.analyze(tmp_path, report=tmp_path / "r.html").findings
    )
    assert "does not show that there is none" in said
    assert "safe" not in said


@torch.no_grad()
def flips(run, model, inputs, decide):
    return [
        bool((decide(run.members[row.member].load(model)(inputs), model(inputs)))[at].any())
        for at, row in enumerate(run.cases.itertuples())
    ]


def test_a_threshold_and_several_bounds(tmp_path):
    data = blob_splits(2)
    model, x = fitted(lambda: networks.small_mlp(2), data), torch.tensor(data["test"][0])
    found, run = contest(model, tmp_path, data, threshold=0.8, within="accuracy=0.01,rate=0.02")
    assert all(
        flips(run, model, x, lambda a, b: (a.softmax(1)[:, 1] > 0.8) != (b.softmax(1)[:, 1] > 0.8))
    )
    val, labels = map(torch.tensor, data["val"])
    own = model(val).softmax(1)[:, 1] > 0.8
    for row in run.cases.itertuples():
        said = run.members[row.member].load(model)(val).softmax(1)[:, 1] > 0.8
        lost, moved = (own == labels).sum() - (said == labels).sum(), abs(said.sum() - own.sum())
        assert row.contested == (lost <= 3 and moved <= 6)
    assert found.epsilon is None
    assert found.member_ranges.keys() == {"accuracy", "rate", "auc"}


@pytest.mark.parametrize(
    ("options", "decide"),
    [
        ({"tolerance": "0.4,0.4"}, lambda a, b: (a - b).abs() > 0.4),
        ({"threshold": 0.5}, lambda a, b: (a > 0.5) != (b > 0.5)),
        ({"task": "multilabel"}, lambda a, b: (a > 0) != (b > 0)),
    ],
    ids=["two targets", "cut-off", "labels"],
)
def test_other_tasks(options, decide, tmp_path):
    width, labels = 1 if "threshold" in options else 2, "task" in options
    data = {}
    for seed, (name, (x, _)) in enumerate(DATA.items()):
        y = (x[:, :width] + np.random.default_rng(seed).normal(size=(len(x), width))).astype("f")
        data[name] = x, (y > 0).astype("f") if labels else y
    loss = F.binary_cross_entropy_with_logits if labels else F.mse_loss
    model = fitted(lambda: networks.small_mlp(width), data, loss)
    found, run = contest(model, tmp_path, data, **options)
    assert flips(run, model, X, decide) == [True] * 12
    val, y = map(torch.tensor, data["val"])
    if labels or width == 1:
        cost = (
            loss(run.members[run.cases["member"][0]].load(model)(val), y) / loss(model(val), y) - 1
        )
        assert run.cases["flip_cost"][0] == pytest.approx(cost.item(), abs=1e-5)
    assert found.vpr > 0
    assert ("viable_of" in run.cases) == (width > 1)
    assert rayx.analyze(tmp_path, report=tmp_path / "r.html").contest["cases"] == 12


@pytest.fixture(scope="module")
def loans(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("loans"), np.random.default_rng(0)
    table = pd.DataFrame(
        {"income": random.normal(50, 10, 900).round(), "age": random.integers(20, 70, 900)}
    )
    table["region"] = random.choice(["north", "south"], 900)
    table["repaid"] = np.where(table["income"] + random.normal(0, 8, 900) > 48, "yes", "no")
    table.to_csv(folder / "loans.csv", index=False)
    rayx.contest("mlp", folder / "loans.csv", folder / "run", label="repaid", limit=60, steps=4)
    return folder


def test_one_applicant_needs_no_ray(loans, tmp_path):
    shutil.copytree(loans / "run", tmp_path / "run")
    code = (
        "import rayx, sys; found = rayx.resume('run', cases={'income': 49, 'age': 30, 'region': "
        "'north', 'pet': 'cat'}); "
        "print(found.answers[0]['rival'], 'ray' in sys.modules, found.notices)"
    )
    said = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert said.stdout.startswith(("yes False", "no False")), said.stderr
    assert "does not take 1 column: pet" in said.stdout


def test_a_missing_column_is_named(loans, tmp_path):
    (tmp_path / "one.csv").write_text("incom,age,region\n49,30,north\n")
    done = run_cli("resume", loans / "run", "--cases", tmp_path / "one.csv")
    assert done.returncode == 2
    assert "lacks 1 column that the model takes: income" in done.stderr
    assert "It has incom" in done.stderr
    assert rayx.open_run(loans / "run").record.summary["cases"] == 60


def test_groups_of_test_cases_and_of_a_file(loans, tmp_path):
    shutil.copytree(loans / "run", run := tmp_path / "run")
    (tmp_path / "more.csv").write_text("income,age,region\n49,30,north\n,31,east\n")
    found = cli_json("resume", run, "--cases", tmp_path / "more.csv")
    assert any("income: a case's empty cell" in notice for notice in found["notices"])
    table, cases = pd.read_csv(loans / "loans.csv"), rayx.open_run(run).cases
    regions = [*table["region"][cases["sample"][:60].str[4:].astype(int)], "north", "east"]
    groups = rayx.analyze(run, by="region", report=tmp_path / "r.html").contest["groups"]
    expected = cases.groupby(np.array(regions))["contested"].mean().to_dict()
    assert {row["group"]: row["ambiguity"] for row in groups} == expected


def test_predict_gives_the_users_own_decision_and_points_to_contest(loans, tmp_path):
    run = rayx.open_run(loans / "run")
    rows = run.cases["sample"].str[4:].astype(int)
    for member in (int(run.cases["member"][0]), None):
        found = rayx.predict(loans / "run", loans / "loans.csv", tmp_path / "p.csv", member=member)
        table = pd.read_csv(tmp_path / "p.csv").iloc[rows]
        assert table["reference"].tolist() == run.cases["prediction"].tolist()
        assert member is None or table["prediction"].iloc[0] == run.cases["rival"][0]
    assert found.members == 1 + sum(each.flip_cost <= 0.05 for each in run.members)
    assert "rayx contest" in found.advice


def test_a_wide_bound_is_called_out_and_check_writes_nothing(model, tmp_path):
    assert rayx.contest(model, DATA, tmp_path, limit=20, check=True).estimated_seconds > 0
    assert not list(tmp_path.iterdir())
    contest(model, tmp_path, limit=20, epsilon=50, ranges=False)
    warnings = [text for section in rayx.analyze(tmp_path).sections for text in section.warnings]
    assert any("nearly every case flips" in text for text in warnings)


def test_a_users_file_is_not_overwritten(model, tmp_path):
    (tmp_path / "cases.csv").write_text("mine")
    with pytest.raises(InputError, match=r"already holds cases\.csv"):
        contest(model, tmp_path)


@pytest.mark.gpu
def test_a_gpu_finds_what_the_cpu_does(model, tmp_path):
    on_gpu, on_cpu = (
        contest(model, tmp_path / "a")[1],
        contest(model, tmp_path / "b", gpus_per_evaluator=0)[1],
    )
    assert on_gpu.cases["divergence"].tolist() == pytest.approx(
        on_cpu.cases["divergence"].tolist(), rel=0.05
    )
