"""`rayx sites`."""

from typing import Any

from rayx.core.summary import Summary
from rayx.data import read_data
from rayx.film import find_sites
from rayx.models.kinds import model_of
from rayx.models.reference import build_untrained, read_context
from rayx.settings import SiteListSettings, takes


@takes(SiteListSettings)
def sites(model: Any, data: Any, **options: Any) -> Summary:
    """List the places where FiLM would modulate a model. Its weights play no part."""
    settings = SiteListSettings.parse(**options)
    model = model_of(model, text=settings.text)
    network, inputs = build_untrained(
        model, read_data(data, context=read_context(model, None, settings)), settings
    )
    found = find_sites(network, inputs, patterns=settings.sites, skips=settings.skips)
    return Summary(sites=[{"name": s.name, "kind": s.kind, "channels": s.channels} for s in found])
