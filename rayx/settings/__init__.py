"""Every setting, once: its type, default, limits and help.

The command line builds its flags from these classes and the Python functions their keywords,
so the two cannot drift apart. This package imports nothing heavy.
"""

from rayx.settings.analysis import (
    AddingSettings,
    AnalyzeSettings,
    CheckpointSettings,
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
from rayx.settings.base import CommaSeparated, Count, Positive, Seed, Settings, flag, option, takes
from rayx.settings.bounds import BoundSettings, SiteListSettings, SiteSettings
from rayx.settings.device import DeviceSettings
from rayx.settings.models import InputSettings, TrainSettings
from rayx.settings.nes import MethodSettings, RecipeSettings
from rayx.settings.pool import OptimizeSettings, PoolSettings, ResumeSettings

__all__ = [
    "AddingSettings",
    "AnalyzeSettings",
    "BoundSettings",
    "CheckpointSettings",
    "CommaSeparated",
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
    "OptimizeSettings",
    "PoolSettings",
    "Positive",
    "PredictSettings",
    "ReadSettings",
    "RecipeSettings",
    "ResumeSettings",
    "RuleSettings",
    "Seed",
    "Settings",
    "SiteListSettings",
    "SiteSettings",
    "TrainSettings",
    "TrialSettings",
    "UncertaintySettings",
    "flag",
    "option",
    "takes",
]
