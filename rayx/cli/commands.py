"""The commands. Each calls the function of its name in `rayx`, which is imported only then."""

from rayx import settings
from rayx.cli.command import Argument, Command
from rayx.commands.alternatives.settings import AlternativesSettings
from rayx.commands.contest.settings import ContestSettings
from rayx.commands.nes.settings import NESSettings
from rayx.commands.rashomon.settings import RashomonSettings
from rayx.commands.search.settings import TuningSettings
from rayx.commands.sweep.settings import SweepSettings

_MODEL = Argument(
    "model",
    "linear, mlp, cnn, resnet20, vgg16, resnet50, torchvision:NAME, timm:NAME or file.py:function.",
    required=True,
)
_OWN_MODEL = Argument(
    "model",
    "file.py:function, if the run used your own model, space or trainable. To use a Tune folder, a "
    "function from a config to its model.",
)
_WEIGHTS = Argument(
    "weights",
    "safetensors, a torch or Lightning checkpoint, or the folder of `rayx train`. Without it a "
    "built-in model is trained first.",
    "FILE",
)
_DATA = Argument(
    "data",
    "A table, a folder of images, an .npz, file.py:function, or a name: digits, mnist, "
    "fashion-mnist, cifar10, cifar100 or a MedMNIST set.",
    required=True,
)
_HELD_OUT = (
    Argument("val", "Validation data that the model never saw."),
    Argument("test", "Test data that the model never saw."),
    Argument("ood", "Samples of another kind, to judge the uncertainty scores against."),
)
_OUT = Argument("out", "A new run folder, or an s3:// or gs:// URI.", "DIR", required=True)
_SEARCHING = (
    Argument("resume_if_exists", "If --out holds this run, continue it.", kind=bool),
    Argument("check", "Load and check everything, estimate the cost, and stop.", kind=bool),
)
_RUN = Argument("run", "A run folder.", "DIR", required=True, positional=True)
_MODELS = _RUN._replace(help="A run folder, or a Tune folder whose trials saved their weights.")
_FOR_RULES = (
    Argument(
        "calibration", "Labelled samples for a guarantee. Default: the run's test split.", "DATA"
    ),
    Argument("val", "Validation data, to check your own trials against their log.", "DATA"),
)
_LOGS = (
    Argument(
        "sources",
        "rayx runs, Tune folders, or CSV, Parquet or JSON Lines tables.",
        "DIR|TABLE...",
        list[str],
        required=True,
        positional=True,
    ),
    Argument("compare", 'The contenders in "A beats B".', "A B", tuple[str, str]),
)
_ADDRESS = Argument("address", "The cluster's dashboard. Default: http://127.0.0.1:8265.", "URL")
_JOB = Argument("job", "Default: the latest.", "JOB", positional=True)

_SEARCH = (
    Command(
        "demo",
        "Try rayx on made-up loan applications. Nothing is downloaded.",
        "--out runs/tour",
        [Argument("out", "Where to write. Default: runs/demo-N.", "DIR")],
        settings.DeviceSettings,
    ),
    Command(
        "train",
        "Train a model, keeping validation data aside.",
        "--model mlp --data digits --out runs/mlp",
        [_MODEL, _DATA, _OUT, *_HELD_OUT],
        settings.TrainSettings,
    ),
    Command(
        "rashomon",
        "Find equally good models that disagree with yours.",
        "--model mlp --data digits --out runs/a",
        [_MODEL, _DATA, _OUT, _WEIGHTS, *_HELD_OUT, *_SEARCHING],
        RashomonSettings,
    ),
    Command(
        "contest",
        "For each case, find the cheapest model that decides it otherwise.",
        "--model mlp --data digits --limit 20 --out runs/c",
        [
            _MODEL,
            _DATA,
            _OUT,
            _WEIGHTS,
            Argument(
                "cases",
                "Samples like those of --data, labelled or not. Default: its test split.",
                "FILE",
            ),
            *_HELD_OUT[:2],
            *_SEARCHING,
        ],
        ContestSettings,
    ),
    Command(
        "alternatives",
        "Find a fairer model that is equally good, or which columns every good model needs.",
        "--model model.py:load --data loans.csv --label repaid --protected sex --out runs/f",
        [
            _MODEL,
            _DATA,
            _OUT,
            Argument(
                "protected",
                "The column that holds the groups, or FILE:COLUMN. Several are crossed: sex,race. "
                "'age>=40' cuts one in two.",
                "COLUMN",
            ),
            _WEIGHTS,
            *_HELD_OUT[:2],
            *_SEARCHING,
        ],
        AlternativesSettings,
    ),
    Command(
        "nes",
        "Search for architectures that make a good ensemble, and train it.",
        "--data fashion-mnist --out runs/ensemble",
        [
            _DATA,
            _OUT,
            Argument(
                "space",
                "nb201 (the default for images), darts, mlp (for tables), or file.py:function.",
            ),
            Argument("pool", "An earlier run, whose cells and trainings are reused.", "DIR"),
            *_HELD_OUT,
            *_SEARCHING,
        ],
        NESSettings,
    ),
    Command(
        "sweep",
        "Run seed-paired random searches for several contenders, and defend the comparison.",
        "examples/optimizers.yaml --out runs/optimizers",
        [
            Argument(
                "spec",
                "The contenders and their ranges.",
                "SPEC.yaml",
                required=True,
                positional=True,
            ),
            _OUT,
            *_SEARCHING,
        ],
        SweepSettings,
    ),
    Command(
        "search",
        "Tune your own trainable, and select an ensemble of its trials.",
        "--trainable my.py:train --space my.py:space --metric val_loss --out runs/s",
        [
            Argument("trainable", "A Tune trainable, as file.py:function.", required=True),
            Argument("space", "file.py:function that returns a Tune search space.", required=True),
            _OUT,
            *_SEARCHING,
        ],
        TuningSettings,
    ),
    Command(
        "resume",
        "Continue an interrupted search, or extend a finished one.",
        "runs/a --budget 2000",
        [
            _RUN,
            _OWN_MODEL,
            *(
                Argument(name, "Only if it has moved, or was file.py:function.")
                for name in ("weights", "data", "val", "test", "ood")
            ),
            Argument("cases", "More cases for a contest.", "FILE"),
        ],
        settings.ResumeSettings,
    ),
    Command(
        "sites",
        "List the places where FiLM would modulate a model.",
        "--model resnet20 --data digits --skips",
        [_MODEL, _DATA],
        settings.SiteListSettings,
    ),
)
_RESULTS = (
    Command(
        "analyze",
        "Say what a search found: a rayx run, anyone's Tune folder, or a table of trials.",
        "~/ray_results/exp --metric loss --mode min --report exp.html",
        [
            *_LOGS,
            Argument("report", "Write a self-contained .html report.", "FILE"),
            Argument("export_trials", "Write the trials as .csv or .parquet.", "FILE"),
            Argument("export_samples", "Write the test samples likewise.", "FILE"),
        ],
        settings.AnalyzeSettings,
    ),
    Command(
        "defend",
        'Check whether "A beats B" would survive another search.\n\nWith --group, each log holds '
        "both contenders and all logs must agree. Without it, two logs are A and B.",
        "trials.csv --group optimizer --compare SGD Adam --metric acc --mode max",
        _LOGS,
        settings.DefendSettings,
    ),
    Command(
        "uncertainty",
        "Add HCM heads and scores from features, or out-of-distribution data, to a finished run.",
        "runs/a --data fashion-mnist --ood mnist",
        [_MODELS, _DATA, _OWN_MODEL, *_HELD_OUT],
        settings.AddingSettings,
    ),
    Command(
        "predict",
        "Run a run's models on new data, and flag the predictions to distrust.",
        "runs/a --data new.npz --coverage 0.9 --out predictions.csv",
        [
            _MODELS,
            _DATA._replace(help="New samples, labelled or not; or the test split of some data."),
            _OUT._replace(help="A .csv or .parquet file.", metavar="FILE"),
            _OWN_MODEL,
            *_FOR_RULES,
        ],
        settings.PredictSettings,
    ),
    Command(
        "export",
        "Write a member or an ensemble as a file that needs no rayx.",
        "runs/a --member 0 --out member.safetensors",
        [
            _MODELS,
            _OUT._replace(
                help=".safetensors for your own class, or .pt2 for torch.export.load.",
                metavar="FILE",
            ),
            _OWN_MODEL,
            Argument("data", "For your own trials: samples that show the shape of the inputs."),
            *_FOR_RULES,
        ],
        settings.ExportSettings,
    ),
)
_CLUSTER = (
    Command(
        "submit",
        "Run a command on a Ray cluster, with your files, and bring its run home.",
        "--address http://HOST:8265 -- rashomon --model mlp --data mnist --out a",
        [
            Argument(
                "command",
                "A search, train or resume, with its flags.",
                "-- COMMAND...",
                list[str],
                required=True,
                positional=True,
            ),
            _ADDRESS,
            Argument("detach", "Do not wait for the job.", kind=bool),
            Argument(
                "env", "Pass on this environment variable. May be repeated.", "NAME", list[str]
            ),
        ],
    ),
    Command(
        "status",
        "List the submitted jobs and their states.",
        "--address http://HOST:8265",
        [_JOB._replace(help="Default: all."), _ADDRESS],
    ),
    Command(
        "logs",
        "Print what a submitted job has printed.",
        "rayx-1a2b3c4d --follow",
        [_JOB, _ADDRESS, Argument("follow", "Go on until the job ends.", kind=bool)],
    ),
    Command(
        "stop",
        "Stop a submitted job. Its run can still be fetched or resumed.",
        "rayx-1a2b3c4d",
        [_JOB._replace(help="", required=True), _ADDRESS],
    ),
    Command(
        "fetch",
        "Bring a submitted job's run home, finished or not.",
        "rayx-1a2b3c4d",
        [_JOB, _ADDRESS, Argument("out", "Default: the job's own --out.", "DIR")],
    ),
)
PANELS = {"Search": _SEARCH, "Use the results": _RESULTS, "On a cluster": _CLUSTER}
