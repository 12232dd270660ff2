"""The commands, by the panel of the help that lists them.

Those that write a run come from `rayx.commands`. The others work on any run, and are declared here.
"""

from rayx import settings
from rayx.commands import COMMANDS, part
from rayx.commands.command import (
    DATA,
    FOR_RULES,
    HELD_OUT,
    MODEL,
    MODELS,
    OOD,
    OUT,
    OWN_MODEL,
    PREDICT,
    RESUME,
    Argument,
    Command,
)

_LOGS = (
    Argument(
        "sources",
        "rayx runs, Tune folders, tables, or the logs of Optuna, MLflow or Hugging Face.",
        "DIR|TABLE...",
        list[str],
        required=True,
        positional=True,
    ),
    Argument("compare", 'The contenders in "A beats B".', "A B", tuple[str, str]),
)
_ADDRESS = Argument("address", "The cluster's dashboard. Default: http://127.0.0.1:8265.", "URL")
_JOB = Argument("job", "Default: the latest.", "JOB", positional=True)

_SEARCH = {
    "demo": Command(
        "Try rayx on made-up loan applications. Nothing is downloaded.",
        "--out runs/tour",
        [Argument("out", "Where to write. Default: runs/demo-N.", "DIR")],
        settings.DeviceSettings,
    ),
    **{name: part(name, "settings") for name in COMMANDS},
    "resume": RESUME,
    "sites": Command(
        "List the places where FiLM would modulate a model.",
        "--model resnet20 --data digits --skips",
        [MODEL, DATA],
        settings.SiteListSettings,
        "sites skips label resize",
    ),
}
_RESULTS = {
    "analyze": Command(
        "Say what a search found: a rayx run, anyone's Tune folder, or a table of trials.",
        "~/ray_results/exp --metric loss --mode min --report exp.html",
        [
            *_LOGS,
            Argument("report", "Write a self-contained .html report.", "FILE"),
            Argument("export_trials", "Write the trials as .csv or .parquet.", "FILE"),
            Argument("export_samples", "Write the test samples likewise.", "FILE"),
        ],
        settings.AnalyzeSettings,
        "report metric mode constraints where group compare by export_trials export_samples",
    ),
    "defend": Command(
        'Check whether "A beats B" would survive another search.\n\nWith --group, each log holds '
        "both contenders and all logs must agree. Without it, two logs are A and B. Two runs "
        "that each stand for one model are compared over their test samples.",
        "trials.csv --group optimizer --compare SGD Adam --metric acc --mode max",
        [
            *_LOGS,
            Argument("export_samples", "Write the samples on which two models differ.", "FILE"),
        ],
        settings.DefendSettings,
        "metric mode group compare pair_by rule where error_rate export_samples",
    ),
    "uncertainty": Command(
        "Add HCM heads and scores from features, or out-of-distribution data, to a finished run.",
        "runs/a --data fashion-mnist --ood mnist",
        [MODELS, DATA, OWN_MODEL, *HELD_OUT, OOD],
        settings.AddingSettings,
        "model ood val test top",
    ),
    "predict": PREDICT,
    "export": Command(
        "Write a member or an ensemble as a file that needs no rayx.",
        "runs/a --member 0 --out member.safetensors",
        [
            MODELS,
            OUT._replace(
                help=".safetensors for your own class, .pt2 for torch.export.load, or .onnx.",
                metavar="FILE",
            ),
            OWN_MODEL,
            Argument("data", "For your own trials: some samples; for --single, all the splits."),
            *FOR_RULES,
        ],
        settings.ExportSettings,
        "model member single where metric scope coverage data val overwrite",
    ),
}
_CLUSTER = {
    "submit": Command(
        "Run a command on a Ray cluster, with your files, and bring its run home.",
        "--address http://HOST:8265 -- rashomon --model mlp --data mnist --out a",
        [
            Argument(
                "command",
                "A search, train, resume or predict, with its flags.",
                "-- COMMAND...",
                list[str],
                required=True,
                positional=True,
            ),
            _ADDRESS,
            Argument(
                "include",
                "A file or folder that your code opens. May be repeated.",
                "PATH",
                list[str],
            ),
            Argument("detach", "Do not wait for the job.", kind=bool),
            Argument(
                "env", "Pass on this environment variable. May be repeated.", "NAME", list[str]
            ),
        ],
    ),
    "status": Command(
        "List the submitted jobs and their states.",
        "--address http://HOST:8265",
        [_JOB._replace(help="Default: all."), _ADDRESS],
    ),
    "logs": Command(
        "Print what a submitted job has printed.",
        "rayx-1a2b3c4d --follow",
        [_JOB, _ADDRESS, Argument("follow", "Go on until the job ends.", kind=bool)],
    ),
    "stop": Command(
        "Stop a submitted job. Its run can still be fetched or resumed.",
        "rayx-1a2b3c4d",
        [_JOB._replace(help="", required=True), _ADDRESS],
    ),
    "fetch": Command(
        "Bring a submitted job's run home, finished or not.",
        "rayx-1a2b3c4d",
        [_JOB, _ADDRESS, Argument("out", "Default: the job's own --out.", "DIR")],
    ),
}
PANELS = {"Search": _SEARCH, "Use the results": _RESULTS, "On a cluster": _CLUSTER}
