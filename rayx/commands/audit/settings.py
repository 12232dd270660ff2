"""Settings of `rayx audit`."""

from typing import Any

from rayx.commands.alternatives.settings import PROTECTED, GapSettings
from rayx.commands.command import (
    CASES,
    DATA,
    HELD_OUT,
    MODEL,
    OUT,
    SEARCHING,
    WEIGHTS,
    Argument,
    Command,
)
from rayx.commands.stability.settings import FIT, StabilitySettings
from rayx.settings import option


class AuditSettings(GapSettings, StabilitySettings):
    """The fairer alternative."""

    alternative: bool = option(True, "With --protected, search for a fairer model that is as good.")
    within: Any = option(None, "Its bounds, as for `rayx alternatives`: 'accuracy=0.01,auc=0.005'.")


COMMAND = Command(
    "Audit any model, or a column of its scores, and write one report.",
    "--model model.py:load --data loans.csv --label repaid --split-column split --protected sex "
    "--out runs/audit",
    [
        MODEL._replace(required=False),
        Argument(
            "scores", "In place of --model: the column with the probability of class 1.", "COLUMN"
        ),
        DATA,
        OUT,
        PROTECTED,
        CASES._replace(help="Samples like those of --data to answer for, labelled or not."),
        WEIGHTS,
        FIT,
        *HELD_OUT,
        *SEARCHING,
    ],
    AuditSettings,
    "model scores protected cases label split_column test threshold require",
)
