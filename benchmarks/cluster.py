"""What is spread over a cluster: a large model's fixed layers, and `predict` on many rows.

tests/isolated.sh python benchmarks/cluster.py layers DIR   # with sst2-train.csv and sst2-dev.csv
tests/isolated.sh python benchmarks/cluster.py predict [--rows N]

Both start clusters/local.sh: a head with no CPUs for work, and two workers with one each.
DistilBERT must be in Hugging Face's cache, since nothing can be downloaded in there.
"""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from large import DISTILBERT

import rayx
from rayx.data.loans import synthetic_loans
from rayx.jobs.depth import Depth

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from nodes import driver, family, kill, local_cluster


def layers(args, scratch):
    """The seconds of the pass include starting its evaluators and sending them the model."""
    sentences = pd.read_csv(args.data / "sst2-train.csv").sample(args.rows or 3000, random_state=0)
    table = sentences.assign(split=np.resize(["train", "val", "test"], len(sentences)))
    working, seconds = Depth.working, []

    def timed(*given, **named):
        began, found = time.perf_counter(), working(*given, **named)
        seconds.append(time.perf_counter() - began)
        return found

    def search(name, **where):
        given = {"text": "sentence", "split_column": "split", "budget": 20, "depth": 0}
        found = rayx.rashomon(f"hf:{DISTILBERT}", table, scratch / name, **given, **where)
        print(
            f"{name}: the pass takes {seconds[-1]:.0f} s; ambiguity {found.ambiguity}", flush=True
        )
        return rayx.open_run(found.out).record.stack("test_log_probs")[:]

    with patch.object(Depth, "working", timed):
        laptop = search("laptop")
        with local_cluster(scratch, 2) as cluster, patch.dict(os.environ, cluster.env):
            each = [
                search(f"{n} evaluators", address=cluster.address, evaluators=n) for n in (1, 2)
            ]
    gap = max(abs(own - laptop).max() for own in each)
    print(f"Two take {seconds[2] / seconds[1]:.2f} of one's time. Outputs differ by {gap:.2g}.")


def predict(args, scratch):
    loans, count = synthetic_loans(), args.rows or 10_000_000
    rayx.train("mlp", loans[:5000], scratch / "run", label="outcome", drop="applicant")
    part = pd.concat([loans.drop(columns="applicant")] * 25, ignore_index=True)
    with pq.ParquetWriter(scratch / "new.parquet", pa.Schema.from_pandas(part)) as file:
        for _ in range(count // len(part)):
            file.write_table(pa.Table.from_pandas(part))
    laptop = rayx.predict(scratch / "run", part, coverage=0.9).drop(columns="sample")
    with local_cluster(scratch, 1) as cluster:
        node, out, began = cluster.add_node(), scratch / "out.parquet", time.perf_counter()
        words = ["--data", scratch / "new.parquet", "--coverage", 0.9, "--address", cluster.address]
        job, memory = driver("predict", scratch / "run", *words, "--out", out, env=cluster.env), []
        for line in job.stderr:
            if line.startswith("Predicting"):
                done = int(line.split()[1].partition("/")[0])
                memory.append((done, psutil.Process(job.pid).memory_full_info().uss // 10**6))
                if done > count / 2 and node.is_running():
                    kill(family(node))
                    node.wait()
            else:
                print(line, end="")
        assert job.wait() == 0
    print(f"{count:,} rows in {time.perf_counter() - began:.0f} s, with a node killed halfway.")
    print("The driver's own MB, by rows done:", memory)
    for at, batch in enumerate(pq.ParquetFile(out).iter_batches(len(part))):
        found = batch.to_pandas()
        assert found.pop("sample").tolist() == [
            f"row/{at * len(part) + n}" for n in range(len(part))
        ]
        pd.testing.assert_frame_equal(found, laptop)
    print(f"All {(at + 1) * len(part):,} rows are those of a laptop, in order.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["layers", "predict"])
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--rows", type=int)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        globals()[args.kind](args, Path(folder))
