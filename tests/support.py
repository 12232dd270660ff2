"""Small things that several test modules need."""

import json
import subprocess
import sys

import numpy as np


def run_cli(*arguments, cwd=None, env=None):
    command = [sys.executable, "-m", "rayx", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd, env=env, timeout=600)


def cli_json(*arguments, **options):
    done = run_cli(*arguments, "--json", **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def blobs(count, classes=3, features=6, seed=0):
    """Overlapping Gaussian classes."""
    labels = np.arange(count) % classes
    centres = np.random.default_rng(99).normal(size=(classes, features))
    noise = np.random.default_rng(seed).normal(size=(count, features))
    return (centres[labels] + noise).astype(np.float32), labels


def blob_splits(classes=3):
    return {
        name: blobs(count, classes, seed=seed)
        for seed, (name, count) in enumerate([("train", 600), ("val", 300), ("test", 300)])
    }
