"""Every setting, once: its type, default, limits and help.

The command line builds its flags from these classes and the Python functions their keywords,
so the two cannot drift apart. This package imports nothing heavy.
"""

from rayx.settings.alternatives import AlternativesSettings
from rayx.settings.analysis import (
    AnalyzeSettings,
    DefendSettings,
    EnsembleSettings,
    MemberSettings,
    PredictSettings,
    ReadSettings,
    UncertaintySettings,
)
from rayx.settings.base import Count, Positive, Seed, Settings, Split, flag, option, takes
from rayx.settings.contest import ContestSettings
from rayx.settings.device import DeviceSettings
from rayx.settings.models import InputSettings, TrainSettings
from rayx.settings.nes import MethodSettings, NESSettings, RecipeSettings
from rayx.settings.pool import OptimizeSettings, PoolSettings, ResumeSettings, SweepSettings
from rayx.settings.rashomon import (
    BoundSettings,
    RashomonSettings,
    SearchSettings,
    SiteListSettings,
    SiteSettings,
)

__all__ = [
    "AlternativesSettings",
    "AnalyzeSettings",
    "BoundSettings",
    "ContestSettings",
    "Count",
    "DefendSettings",
    "DeviceSettings",
    "EnsembleSettings",
    "InputSettings",
    "MemberSettings",
    "MethodSettings",
    "NESSettings",
    "OptimizeSettings",
    "PoolSettings",
    "Positive",
    "PredictSettings",
    "RashomonSettings",
    "ReadSettings",
    "RecipeSettings",
    "ResumeSettings",
    "SearchSettings",
    "Seed",
    "Settings",
    "SiteListSettings",
    "SiteSettings",
    "Split",
    "SweepSettings",
    "TrainSettings",
    "UncertaintySettings",
    "flag",
    "option",
    "takes",
]
