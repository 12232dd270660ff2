"""A whole command on a text model, in units of one plain pass by transformers over its sentences.

python benchmarks/large.py TRAIN.csv VAL.csv TEST.csv --out runs/text

The tables have the columns `sentence` and `label`. Ten sentences are contested too.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("tables", nargs=3)
parser.add_argument("--model", default="distilbert/distilbert-base-uncased-finetuned-sst-2-english")
parser.add_argument("--out", required=True, type=Path)
arguments = parser.parse_args()


@torch.no_grad()
def plain_pass():
    """At its best: sorted by length, and without loading the model."""
    model = AutoModelForSequenceClassification.from_pretrained(arguments.model)
    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    texts = sorted(pd.concat(map(pd.read_csv, arguments.tables)).sentence, key=len)
    began = time.perf_counter()
    for first in range(0, len(texts), 32):
        model(**tokenizer(texts[first : first + 32], padding=True, return_tensors="pt"))
    return time.perf_counter() - began


def timed(name, command, *flags):
    data = zip(("--data", "--val", "--test"), arguments.tables, strict=True)
    words = [command, "--model", f"hf:{arguments.model}", "--text", "sentence", *flags]
    words += [*(word for pair in data for word in pair), "--out", arguments.out / name, "--json"]
    began = time.perf_counter()
    done = subprocess.run([sys.executable, "-m", "rayx", *words], capture_output=True, text=True)
    seconds = time.perf_counter() - began
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    shown = {key: found[key] for key in ("members", "ambiguity", "contested") if key in found}
    print(f"{name}: {seconds:.0f} s, {seconds / one_pass:.1f} passes", shown, flush=True)


one_pass = plain_pass()
print(f"a plain pass: {one_pass:.0f} s", flush=True)
timed("check", "rashomon", "--budget", "100", "--check")
timed("search", "rashomon", "--budget", "100")
timed("contest", "contest", "--limit", "10")
