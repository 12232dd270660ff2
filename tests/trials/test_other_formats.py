"""Other tools' logs, written by those tools and compared with their own answers."""

import json
import math
import os
import sqlite3
from contextlib import closing

import pytest

import rayx
from rayx import InputError

FILES = {
    "wandb/run-1/files/wandb-summary.json": ('{"loss": 1}', "Weights & Biases"),
    "tb/events.out.tfevents.1.host": ("\x18\0\0brain.Event:2", "TensorBoard"),
    "settings.json": (json.dumps({"trials": [{"loss": 1}]}, indent=2), "JSON document"),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_of_another_tool_is_refused_and_so_is_its_folder(name, tmp_path):
    text, what = FILES[name]
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text(text)
    for source in {name, name.partition("/")[0]}:
        with pytest.raises(InputError, match=f"{what}.* does not read"):
            rayx.analyze(tmp_path / source)


def test_a_damaged_log_and_a_server_are_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "s.db")) as database:
        database.execute("CREATE TABLE studies (study_id INTEGER)")
    (tmp_path / "trainer_state.json").write_text('{"log_history": [')
    causes = {"s.db": "Optuna cannot read s.db", "trainer_state.json": "no state of a Trainer"}
    for name, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            rayx.analyze(tmp_path / name)
    with pytest.raises(InputError, match=r"does not read.*trials_dataframe"):
        rayx.analyze("postgresql://localhost/studies")


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def optuna():
    module = pytest.importorskip("optuna")
    module.logging.set_verbosity(module.logging.ERROR)
    return module


@pytest.mark.parametrize("name", ["study.db", "journal.log"])
def test_an_optuna_study_gives_optunas_best_trial_and_stays_untouched(name, optuna, tmp_path):
    def objective(trial):
        lr = trial.suggest_float("lr", 1e-5, 1, log=True)
        lead = trial.suggest_categorical("optimizer", ["adam", "sgd"]) == "adam"
        if trial.number == 3:
            raise ZeroDivisionError
        for step in range(3):
            trial.report(value := 5 * lead - abs(math.log10(lr) + 3) / 4 + step, step)
            if trial.number == 5:
                raise optuna.TrialPruned
        return value

    file = str(tmp_path / name)
    journal = optuna.storages.journal
    storage = f"sqlite:///{file}" if name == "study.db" else None
    storage = storage or journal.JournalStorage(journal.JournalFileBackend(file))
    sampler = optuna.samplers.RandomSampler(0)
    study = optuna.create_study(storage=storage, direction="maximize", sampler=sampler)
    study.optimize(objective, 30, catch=ZeroDivisionError)
    study.ask()
    before, found = contents(tmp_path), rayx.analyze(storage if name == "study.db" else file)
    assert (found.best["trial"], found.best["config"]) == (
        study.best_trial.number,
        study.best_params,
    )
    assert (found.best["value"], found.trials, found.failed) == (study.best_value, 30, 1)
    assert [own["range"] for own in found.importance] == [None, [1e-5, 1]]
    assert rayx.read_trials(file)["status"][5] == "pruned"
    verdict = rayx.defend(file, group="optimizer", compare=("adam", "sgd"), kappa=3)
    assert verdict.conclusion["winner"] == "adam" and contents(tmp_path) == before
    with pytest.raises(InputError, match=f"Name the log in it: {name}"):
        rayx.analyze(tmp_path)


def test_optunas_front_and_constraints_and_several_studies(optuna, tmp_path):
    def objective(trial):
        x, y = (trial.suggest_float(name, 0, 1) for name in "xy")
        trial.set_constraint("room", 0.3 - x)
        return x + y, x - y

    storage, sampler = f"sqlite:///{tmp_path}/s.db", optuna.samplers.RandomSampler(0)
    study = optuna.create_study(
        storage=storage, directions=["minimize", "maximize"], sampler=sampler
    )
    study.optimize(objective, 20)
    found = {own["trial"] for own in rayx.analyze(storage).front}
    assert found == {own.number for own in study.best_trials} and len(found) > 1
    other = optuna.create_study(storage=storage, study_name="other", sampler=sampler)
    other.optimize(lambda trial: trial.suggest_float("z", 0, 1), 4)
    found = rayx.analyze(storage, metric="value", mode="min", where="experiment=other")
    assert (found.trials, found.best["value"]) == (4, other.best_value)


@pytest.mark.parametrize("name", ["mlruns", "mlflow.db"])
def test_an_mlflow_store_gives_its_runs_and_stays_untouched(name, tmp_path, monkeypatch):
    mlflow = pytest.importorskip("mlflow")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    client = mlflow.MlflowClient(
        ("sqlite:///" if "." in name else "file://") + str(tmp_path / name)
    )
    experiment = client.create_experiment("mine")
    parent = client.create_run(experiment, run_name="all").info.run_id
    curves = {"slow": [0.9, 0.5, 0.4], "fast": [0.6, 0.2, 0.7], "broken": [0.1], "deleted": [0.0]}
    for at, (run_name, curve) in enumerate(curves.items()):
        run = client.create_run(experiment, tags={"mlflow.parentRunId": parent}, run_name=run_name)
        client.log_param(run.info.run_id, "lr", 10**-at)
        for step, value in enumerate(curve):
            client.log_metric(run.info.run_id, "val/loss", value, step=step)
        client.set_terminated(run.info.run_id, "FAILED" if run_name == "broken" else "FINISHED")
    client.delete_run(run.info.run_id)
    monkeypatch.delenv("MLFLOW_ALLOW_FILE_STORE")
    before, environment = contents(tmp_path), dict(os.environ)
    for source in [name, *[f"{name}/{experiment}"] * (name == "mlruns")]:
        last, best = (rayx.analyze(source, metric="loss", scope=own) for own in ("last", "best"))
        assert (last.trials, last.failed, last.best["trial"], last.best["value"]) == (
            3,
            1,
            "slow",
            0.4,
        )
        assert (best.best["value"], best.best["config"]) == (0.2, {"lr": 0.1})
    assert contents(tmp_path) == before and dict(os.environ) == environment


def test_a_trainers_states_are_trials_as_of_their_latest_checkpoints(tmp_path):
    state = pytest.importorskip("transformers").TrainerState
    curves = {"run-0": [0.9, 0.3, 0.5], "run-1": [0.8, 0.6, 0.4], "run-2": [0.1]}
    for number, (run, curve) in enumerate(curves.items()):
        history = []
        for epoch, loss in enumerate(curve, 1):
            at = {"epoch": epoch, "step": 5 * epoch}
            history += [at | {"loss": 1 / epoch, "learning_rate": 0.1}, at | {"eval_loss": loss}]
            (folder := tmp_path / run / f"checkpoint-{at['step']}").mkdir(parents=True)
            saved = {"global_step": at["step"], "max_steps": 15, "trial_params": {"decay": number}}
            state(log_history=history, **saved).save_to_json(folder / "trainer_state.json")
    last, best = (rayx.analyze(tmp_path, metric="eval_loss", scope=own) for own in ("last", "best"))
    assert (last.trials, last.best["trial"], last.best["config"]) == (3, "run-1", {"decay": 1})
    assert (best.best["trial"], best.best["value"]) == ("run-0", 0.3)
    one = tmp_path / "run-0" / "checkpoint-10" / "trainer_state.json"
    assert rayx.read_trials(one)[["status", "eval_loss"]].values.tolist() == [["running", 0.3]]
