"""Settings of `rayx rashomon`."""

from rayx.commands.command import (
    DATA,
    HELD_OUT,
    MODEL,
    OOD,
    OUT,
    SEARCHING,
    WEIGHTS,
    Command,
)
from rayx.settings.base import Count, Positive, option
from rayx.settings.equally_good import EquallyGoodSettings
from rayx.settings.latent import SearchSettings


class RashomonSettings(EquallyGoodSettings, SearchSettings):
    """Which sites matter, and how long to search."""

    minutes: Positive | None = option(
        None, "Choose the samples and the budget so that the whole command takes about this long."
    )
    top_sites: Count | None = option(None, "Search only this many sites: the most sensitive.")
    sensitivity: bool = option(True, "Afterwards, measure what each site adds to the members.")


COMMAND = Command(
    "Find equally good models that disagree with yours.",
    "--model mlp --data digits --out runs/a",
    [MODEL, DATA, OUT, WEIGHTS, *HELD_OUT, OOD, *SEARCHING],
    RashomonSettings,
    "weights label split_column test epsilon budget minutes address check",
)
