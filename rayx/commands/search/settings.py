"""Settings of `rayx search`."""

from rayx.commands.command import OUT, SEARCHING, Command, code
from rayx.settings.pool import TuningSettings

COMMAND = Command(
    "Tune your own trainable, and select an ensemble of its trials.",
    "--trainable my.py:train --space my.py:space --metric val_loss --out runs/s",
    [
        code("trainable", "A Tune trainable, as file.py:function.", required=True),
        code("space", "file.py:function that returns a Tune search space.", required=True),
        OUT,
        code("scheduler", "file.py:function that returns any Tune scheduler."),
        code("callbacks", "file.py:function that returns Tune callbacks, such as MLflow's."),
        *SEARCHING,
    ],
    TuningSettings,
    "metric mode constraints budget seeds asha callbacks address gpus_per_evaluator check",
)
