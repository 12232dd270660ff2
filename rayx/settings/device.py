"""The setting that every command has if it runs a model."""

import os
import re
import sys
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator

from rayx.core.device import Choice, on_device
from rayx.settings.base import Settings, option


def _known(name: str) -> str:
    if not re.fullmatch(r"cpu|cuda(:[0-9]+)?", name):
        raise ValueError("should be cpu, cuda or cuda:N")
    return name


class DeviceSettings(Settings):
    """Where the model runs."""

    device: Annotated[str, BeforeValidator(str), AfterValidator(_known)] | None = option(
        None, "cpu, cuda or cuda:N. Default: a GPU if there is one."
    )

    @classmethod
    def in_force(cls, options: Mapping[str, Any]) -> AbstractContextManager[None]:
        name = DeviceSettings.parse(device=options.get("device")).device
        address = options.get("address") or os.environ.get("RAY_ADDRESS", "local")
        joined = "ray" in sys.modules and sys.modules["ray"].is_initialized()
        on_cluster = "address" in cls.model_fields and (address != "local" or joined)
        return on_device(Choice(name, on_cluster))
