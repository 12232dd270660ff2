from typing import Any

import rayx
from rayx.cli.command import Compare, Sources, command
from rayx.cli.printing import show_sections
from rayx.settings import DefendSettings
from rayx.summary import Summary


def show(summary: Summary) -> None:
    from rayx.report.defense import defense_section

    show_sections([defense_section(summary)])


@command(show, DefendSettings)
def defend(sources: Sources, compare: Compare = None, **options: Any) -> Summary:
    """Check whether "A beats B" would survive another search.

    With --group, each log holds both contenders and all logs must agree.

    Without it, two logs are A and B.

    Example: rayx defend trials.csv --group optimizer --compare SGD Adam --metric acc --mode max
    """
    return rayx.defend(*sources, compare=compare, **options)
