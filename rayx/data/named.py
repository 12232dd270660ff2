"""Data sets by name. Downloads are cached in $RAYX_CACHE, by default ~/.cache/rayx."""

import os
import sys
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np

from rayx.core.data_names import TORCHVISION
from rayx.core.errors import InputError, describe
from rayx.data.files import read_arrays
from rayx.data.schema import ReadContext
from rayx.data.split import Data, Samples, Split
from rayx.data.splitting import cut

# Where the Debian and Ubuntu package dataset-fashion-mnist puts its files.
_PACKAGED_FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
_FASHION_CLASSES = (
    *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
    *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
)


def read_named(name: str) -> Data[Samples]:
    if name == "digits":
        return _digits()
    if name == "fashion-mnist" and _PACKAGED_FASHION_MNIST.is_dir():
        return Data(read_arrays(_PACKAGED_FASHION_MNIST, ReadContext()).splits, _FASHION_CLASSES)
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "rayx"
    cache = Path(os.environ.get("RAYX_CACHE") or default).expanduser()
    try:
        with redirect_stdout(sys.stderr):
            return _torchvision(name, cache) if name in TORCHVISION else _medmnist(name, cache)
    except (OSError, RuntimeError) as error:
        raise InputError(
            f"{name} is not in {cache} and could not be downloaded ({describe(error)}). Copy it "
            "there, or pass the path of an .npz or of a folder of idx files as --data."
        ) from None


def _digits() -> Data:
    """scikit-learn's 1,797 digits of 8 × 8, with a fixed quarter of them as the test split."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    everything = Split.checked(digits.images[:, None] / 16, digits.target, "digits")
    test, train = cut(everything, len(everything) // 4, seed=0)
    return Data({"train": train, "test": test}, tuple(map(str, digits.target_names)))


def _torchvision(name: str, cache: Path) -> Data:
    from torchvision import datasets

    dataset = getattr(datasets, TORCHVISION[name])
    loaded = {s: dataset(cache, train=s == "train", download=True) for s in ("train", "test")}
    splits = {
        s: Split.checked(part.data, np.asarray(part.targets), s) for s, part in loaded.items()
    }
    return Data(splits, None if name == "mnist" else tuple(loaded["train"].classes))


def _medmnist(name: str, cache: Path) -> Data:
    import medmnist

    info = medmnist.INFO[name]
    path = cache / f"{name}.npz"
    if not path.exists():
        cache.mkdir(parents=True, exist_ok=True)
        getattr(medmnist, info["python_class"])(split="test", root=str(cache), download=True)
    return Data(read_arrays(path, ReadContext()).splits, tuple(info["label"].values()))
