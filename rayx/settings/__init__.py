"""Every setting, once: its type, default, limits and help.

The command line builds its flags from these classes and the Python functions their keywords,
so the two cannot drift apart. This package imports nothing heavy.
"""

from rayx.settings.alternatives import AlternativesSettings
from rayx.settings.analysis import (
    AddingSettings,
    AnalyzeSettings,
    DefendSettings,
    EnsembleSettings,
    ExportSettings,
    FlagSettings,
    GuaranteeSettings,
    MemberSettings,
    PredictSettings,
    ReadSettings,
    RuleSettings,
    TrialSettings,
    UncertaintySettings,
)
from rayx.settings.base import Count, Positive, Seed, Settings, Split, flag, option, takes
from rayx.settings.contest import ContestSettings
from rayx.settings.device import DeviceSettings
from rayx.settings.models import InputSettings, TrainSettings
from rayx.settings.nes import MethodSettings, NESSettings, RecipeSettings
from rayx.settings.pool import (
    OptimizeSettings,
    PoolSettings,
    ResumeSettings,
    SweepSettings,
    TuningSettings,
)
from rayx.settings.rashomon import (
    BoundSettings,
    RashomonSettings,
    SearchSettings,
    SiteListSettings,
    SiteSettings,
)

__all__ = [
    "AddingSettings",
    "AlternativesSettings",
    "AnalyzeSettings",
    "BoundSettings",
    "ContestSettings",
    "Count",
    "DefendSettings",
    "DeviceSettings",
    "EnsembleSettings",
    "ExportSettings",
    "FlagSettings",
    "GuaranteeSettings",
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
    "RuleSettings",
    "SearchSettings",
    "Seed",
    "Settings",
    "SiteListSettings",
    "SiteSettings",
    "Split",
    "SweepSettings",
    "TrainSettings",
    "TrialSettings",
    "TuningSettings",
    "UncertaintySettings",
    "flag",
    "option",
    "takes",
]
