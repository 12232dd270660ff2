"""The names that `--data` takes. They are apart from `rayx.data`, which imports torch."""

TORCHVISION = {
    "mnist": "MNIST",
    "fashion-mnist": "FashionMNIST",
    "cifar10": "CIFAR10",
    "cifar100": "CIFAR100",
}
_MEDMNIST = [
    f"{name}mnist"
    for name in (
        *("blood", "breast", "chest", "derma", "oct", "organa", "organc", "organs"),
        *("path", "pneumonia", "retina", "tissue"),
    )
]
NAMES = ("digits", *TORCHVISION, *_MEDMNIST)


def canonical_name(text: str) -> str | None:
    """The name in NAMES that `text` spells: 'FashionMNIST', 'CIFAR-10', 'pneumonia'."""
    letters = text.lower().replace("-", "").replace("_", "")
    return next((n for n in NAMES if n.replace("-", "") in (letters, f"{letters}mnist")), None)
