"""Reading a Tune folder of 10,000 trials: rayx against Ray's ExperimentAnalysis.

python benchmarks/reading.py

A few real trials of 10 iterations are run, and then copied under new ids, state included.
"""

import argparse
import json
import shutil
import tempfile
from pathlib import Path

from harness import race
from ray import tune

import rayx
from rayx.cluster.session import quiet_ray, ray_session


def trainable(config):
    for step in range(1, 11):
        tune.report({"loss": config["lr"] / step, "accuracy": 1 - 1 / step})


def make_folder(root, trials):
    with ray_session(), quiet_ray():
        tune.Tuner(
            trainable,
            param_space={"lr": tune.uniform(0, 1), "layers": tune.randint(1, 9)},
            tune_config=tune.TuneConfig(num_samples=20, reuse_actors=True),
            run_config=tune.RunConfig(name="log", storage_path=str(root), verbose=0),
        ).fit()
    folder = root / "log"
    (state_file,) = folder.glob("experiment_state-*.json")
    state = json.loads(state_file.read_text())
    originals = list(state["trial_data"])
    for number in range(len(originals), trials):
        entry = originals[number % len(originals)]
        trial = json.loads(entry[0])
        old, new = trial["trial_id"], f"{trial['trial_id'][:5]}_{number:05d}"
        copy = folder / trial["relative_logdir"].replace(old, new)
        shutil.copytree(folder / trial["relative_logdir"], copy)
        for name in ("result.json", "progress.csv"):
            (copy / name).write_text((copy / name).read_text().replace(old, new))
        # The trial's folder is also named, in hexadecimal, inside a pickle.
        state["trial_data"].append(
            [
                part.replace(old, new).replace(old.encode().hex(), new.encode().hex())
                for part in entry
            ]
        )
    state_file.write_text(json.dumps(state))
    return folder


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--trials", type=int, default=10_000)
count = parser.parse_args().trials
with tempfile.TemporaryDirectory() as scratch:
    path, tables = str(make_folder(Path(scratch), count)), {}
    times = race(
        {
            "rayx.read_trials": lambda: tables.update(ours=rayx.read_trials(path)),
            "ExperimentAnalysis": lambda: tables.update(
                rays=tune.ExperimentAnalysis(path).dataframe()
            ),
        },
        repeats=1,
    )
assert len(tables["ours"]) == len(tables["rays"]) == count
assert tables["ours"]["loss"].min() == tables["rays"]["loss"].min()
for name, seconds in times.items():
    print(f"{name:20} {seconds:6.1f} s {seconds / times['rayx.read_trials']:5.1f}×")
