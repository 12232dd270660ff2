"""How a command declares its help and its arguments, and the arguments that several take."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from rayx.settings import PredictSettings, ResumeSettings, Settings


class Argument(NamedTuple):
    """What a command takes besides its settings."""

    name: str
    help: str
    metavar: str | None = None
    kind: Any = str
    required: bool = False
    positional: bool = False
    files: Literal["none", "data", "code", "spec", "run", "table"] = "none"
    """What `submit` takes along: a file or folder of data; code or a file, unless the value is a
    name such as mlp; a sweep's spec with all that it names; or, to be brought home, the run or a
    table.
    """


class Command(NamedTuple):
    help: str
    example: str
    arguments: Sequence[Argument]
    settings: type[Settings] = Settings
    main: str | None = None
    """The optional flags that --help shows, by their names in Python. Default: all."""
    bare: Mapping[str, str] = {}
    """The flags that may stand without a value, and what they then mean."""


def source(name: str, help: str, metavar: str | None = None, *, required: bool = False) -> Argument:
    """An argument that names data."""
    return Argument(name, help, metavar, required=required, files="data")


def code(name: str, help: str, metavar: str | None = None, *, required: bool = False) -> Argument:
    """An argument that may name the user's code."""
    return Argument(name, help, metavar, required=required, files="code")


MODEL = code(
    "model",
    "file.py:function that returns your model; a boosted model's own file; or linear, mlp, cnn, "
    "resnet20, vgg16, resnet50, torchvision:NAME, timm:NAME or hf:NAME.",
    required=True,
)
OWN_MODEL = code(
    "model",
    "file.py:function, if the run used your own model, space or trainable. To use a Tune folder, a "
    "function from a config to its model.",
)
WEIGHTS = source(
    "weights",
    "safetensors, a torch or Lightning checkpoint, or the folder of `rayx train`. Without it a "
    "built-in model is trained first.",
    "FILE",
)
DATA = source(
    "data",
    "A table, a folder of images, an .npz, file.py:function, or a name: digits, mnist, "
    "fashion-mnist, cifar10, cifar100 or a MedMNIST set.",
    required=True,
)
HELD_OUT = (
    source("val", "Validation data that the model never saw."),
    source("test", "Test data that the model never saw."),
)
OOD = source("ood", "Samples of another kind, to judge the uncertainty scores against.")
CASES = source(
    "cases", "Samples like those of --data, labelled or not. Default: its test split.", "FILE"
)
OUT = Argument(
    "out", "A new run folder, or an s3:// or gs:// URI.", "DIR", required=True, files="run"
)
RUN = Argument("run", "A run folder.", "DIR", required=True, positional=True, files="run")
SEARCHING = (
    Argument("resume_if_exists", "If --out holds this run, continue it.", kind=bool),
    Argument("check", "Load and check everything, estimate the cost, and stop.", kind=bool),
)

RESUME = Command(
    "Continue an interrupted search, or extend a finished one.",
    "runs/a --budget 2000",
    [
        RUN,
        OWN_MODEL,
        *(
            source(name, "Only if it has moved, or was file.py:function.")
            for name in ("weights", "data", "val", "test", "ood")
        ),
        code("fit", "The function of `rayx stability --fit`."),
        source("cases", "More cases for a contest.", "FILE"),
    ],
    ResumeSettings,
    "model data cases budget refits limit address evaluators",
)

MODELS = RUN._replace(
    help="A run folder, or a Tune folder whose trials saved their weights.", files="data"
)
FOR_RULES = (
    source(
        "calibration", "Labelled samples for a guarantee. Default: the run's test split.", "DATA"
    ),
    source("val", "Validation data, to check your own trials against their log.", "DATA"),
)
PREDICT = Command(
    "Run a run's models on new data, and flag the predictions to distrust.",
    "runs/a --data new.npz --coverage 0.9 --out predictions.csv",
    [
        MODELS,
        DATA._replace(help="New samples, labelled or not; or the test split of some data."),
        OUT._replace(help="A .csv or .parquet file.", metavar="FILE", files="table"),
        OWN_MODEL,
        *FOR_RULES,
    ],
    PredictSettings,
    "model member coverage max_error by calibration val address",
)
