"""Time and memory of `rayx analyze` on ensembles of 10,000 samples and 100 classes.

python benchmarks/ensemble_scale.py

The outputs are random, half on val and half on test. At 1,000 members they take 4 GB of disk.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import watch

from rayx.analysis.means import log_normalise
from rayx.runs import RunWriter

SAMPLES, CLASSES = 5000, 100


def add_members(writer, numbers, labels, random):
    signal = 3 * np.eye(CLASSES, dtype=np.float32)[labels]
    for number in numbers:
        arrays = {
            f"{split}_log_probs": {
                number: log_normalise(signal + 4 * random.random(signal.shape, np.float32))
            }
            for split in ("val", "test")
        }
        writer.add_shard([{"trial": number}], arrays)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--members", type=int, nargs="+", default=[250, 500, 1000])
with tempfile.TemporaryDirectory() as scratch:
    random = np.random.default_rng(0)
    labels = random.integers(CLASSES, size=SAMPLES)
    writer = RunWriter(Path(scratch) / "run")
    for split in ("val", "test"):
        writer.add_samples(split, list(map(str, range(SAMPLES))), labels)
    writer.begin("optimize", {"settings": {}})
    writer.finish({})
    written = 0
    for members in sorted(parser.parse_args().members):
        add_members(writer, range(written, members), labels, random)
        written = members
        output, seconds, peak = watch(
            [sys.executable, "-m", "rayx", "analyze", writer.path, "--json"]
        )
        assert json.loads(output)["ensemble"]["members"] == members
        print(
            f"{members:5} members {seconds:6.1f} s {1e3 * seconds / members:5.0f} ms each "
            f"{peak / 1e9:5.2f} GB",
            flush=True,
        )
