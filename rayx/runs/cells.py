"""Which columns of the user's table a run keeps, and a report shows."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from rayx.tables.names import plain_name

_NAMED = ("label", "id_column", "split_column", "split_by", "sample_weight")


def needed_columns(table: pd.DataFrame, schema: Mapping[str, Any] | None) -> pd.DataFrame:
    """Those that the model takes, and those to which the user gave a part, such as the label."""
    schema = schema or {}
    wanted = {*schema.get("columns", ()), *schema.get("labels", ()), *map(schema.get, _NAMED)}
    respelt = {plain_name(name) for name in wanted if name and name not in table}
    return table[[name for name in table if name in wanted or plain_name(name) in respelt]]
