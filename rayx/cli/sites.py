from typing import Any

import rayx
from rayx.cli.command import Data, Model, command
from rayx.cli.printing import table
from rayx.settings import SiteListSettings
from rayx.summary import Summary


def show(summary: Summary) -> None:
    table((site.values() for site in summary.sites), ["site", "kind", "channels"])


@command(show, SiteListSettings)
def sites(model: Model, data: Data, **options: Any) -> Summary:
    """List the places where FiLM would modulate a model.

    Example: rayx sites --model resnet20 --data digits --skips
    """
    return rayx.sites(model, data, **options)
