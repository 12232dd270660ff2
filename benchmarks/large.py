"""The time to an answer: for a text model, at start-up, for many members, and with many images.

python benchmarks/large.py text DIR   # with sst2-train.csv, sst2-test.csv and sst2-dev.csv
python benchmarks/large.py start
python benchmarks/large.py demo RAYX   # the rayx command of another install, to compare with
python benchmarks/large.py members
python benchmarks/large.py images CIFAR10.npz
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from harness import race, watch
from PIL import Image

import rayx

DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def command(*words):
    """Its summary, seconds and peak bytes."""
    output, seconds, peak = watch([sys.executable, "-m", "rayx", *words, "--json"])
    return json.loads(output), seconds, peak


def plain_pass(sentences):
    """The usual loop, in batches of 32 as they come."""
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(DISTILBERT)
    model = AutoModelForSequenceClassification.from_pretrained(DISTILBERT).eval()
    began = time.perf_counter()
    with torch.no_grad():
        for at in range(0, len(sentences), 32):
            model(**tokenizer(sentences[at : at + 32], padding=True, return_tensors="pt"))
    return time.perf_counter() - began


def text(folder, scratch):
    train = pd.read_csv(folder / "sst2-train.csv").sample(1000, random_state=0)
    train.to_csv(scratch / "train.csv", index=False)
    files = {
        "--data": scratch / "train.csv",
        "--val": folder / "sst2-test.csv",
        "--test": folder / "sst2-dev.csv",
    }
    own = [
        "--model",
        f"hf:{DISTILBERT}",
        "--text",
        "sentence",
        *(w for pair in files.items() for w in pair),
    ]
    one_pass = plain_pass([s for file in files.values() for s in pd.read_csv(file)["sentence"]])
    print(f"A plain pass takes {one_pass:.0f} s")
    print(f"--check takes {command('rashomon', *own, '--out', scratch / 'a', '--check')[1]:.0f} s")
    found, seconds, _ = command("contest", *own, "--limit", 10, "--out", scratch / "contest")
    print(f"contest: {found['contested']} of 10 in {seconds:.0f} s")
    # Each dropout mask runs the whole model, so eight already take longer than coverage's 100.
    for method, budget in (("coverage", 100), ("gaussian-dropout", 8)):
        flags = ["--method", method, "--budget", budget, "--out", scratch / method]
        found, seconds, _ = command("rashomon", *own, *flags)
        print(
            f"{method}: {seconds:.0f} s, or {seconds / one_pass:.1f} passes; {found['members']} "
            f"members and an ambiguity of {found['ambiguity']:.1%}",
            flush=True,
        )


def start(_, scratch):
    own = [
        "--model",
        "mlp",
        "--data",
        "digits",
        "--weights",
        rayx.train("mlp", "digits", scratch / "m").out,
    ]
    ratios = []
    for number in range(3):
        imports = watch([sys.executable, "-c", "import torch, ray.tune"])[1]
        found, seconds, _ = command(
            "rashomon", *own, "--budget", 80, "--out", scratch / str(number)
        )
        ratios.append((seconds - found["search_seconds"]) / imports)
    print(f"Outside its search, a small job takes {np.median(ratios):.1f}× the imports")


def demo(other, scratch):
    def tour(*rayx_command):
        return partial(
            subprocess.run, [*rayx_command, "demo"], cwd=scratch, check=True, capture_output=True
        )

    seconds = race({"this": tour(sys.executable, "-m", "rayx"), "other": tour(other.absolute())}, 3)
    this, share = seconds["this"], seconds["this"] / seconds["other"]
    print(f"The demo takes {this:.1f} s, which is {share:.2f} of the other's time")


def members(_, scratch):
    run = rayx.rashomon("mlp", "digits", scratch / "a", budget=6400, sigma="auto", islands=16).out
    count = len(rayx.open_run(run).members)

    def predict(members):
        return lambda: rayx.predict(run, "digits", scratch / "p.csv", member=list(range(members)))

    for members, seconds in race({n: predict(n) for n in (count // 10, count)}, 1).items():
        print(f"{members:,} members predict in {seconds:.1f} s")


def images(file, scratch):
    """A pretrained ResNet-18, with one number of train images and with ten times as many."""
    data = dict(np.load(file))
    for count in (1000, 10_000):
        for split, size in (("train", count), ("val", 200), ("test", 200)):
            for at in range(size):
                folder = scratch / str(count) / split / str(data[f"{split}_labels"][at])
                folder.mkdir(parents=True, exist_ok=True)
                Image.fromarray(data[f"{split}_images"][at]).resize((224, 224)).save(
                    folder / f"{at}.jpg"
                )
        own = [
            "--model",
            "timm:resnet18",
            "--data",
            scratch / str(count),
            "--out",
            scratch / f"run-{count}",
        ]
        if count == 1000:
            print(f"--check takes {command('rashomon', *own, '--check')[1]:.0f} s")
        _, seconds, peak = command("rashomon", *own, "--minutes", 1)
        print(f"{count:,} train images: {seconds:.0f} s, and {peak / 1e9:.2f} GB", flush=True)


if __name__ == "__main__":
    kinds = {each.__name__: each for each in (text, start, demo, members, images)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=kinds)
    parser.add_argument("data", type=Path, nargs="?")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        kinds[args.kind](args.data, Path(folder))
