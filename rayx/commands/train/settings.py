"""Settings of `rayx train`."""

from rayx.commands.command import DATA, HELD_OUT, MODEL, OOD, OUT, Command
from rayx.settings import TrainSettings

COMMAND = Command(
    "Train a model, keeping validation data aside.",
    "--model mlp --data digits --out runs/mlp",
    [MODEL, DATA, OUT, *HELD_OUT, OOD],
    TrainSettings,
    "label split_column test drop task epochs lr seed device",
)
