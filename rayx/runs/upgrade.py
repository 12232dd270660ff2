"""What differs in runs of the first release, whose task does not say which class is positive."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from rayx.core.location import Location
from rayx.core.overwriting import Files, files_named
from rayx.runs import layout
from rayx.runs.manifest import Manifest
from rayx.settings import MethodSettings, Settings, TrainSettings

RUN_AGAIN = (
    "This run's search was steered by the decisions at a probability of 0.5, and not at its "
    "threshold. The figures here are measured again at the threshold, but the search may have "
    "missed fairer models, and the gaps in its trials are wrong. Run it again, with a new --out."
)


def saved_task(about: Manifest) -> dict[str, Any]:
    """A search for alternatives kept its positive class apart from the task."""
    return {"positive": about.search.get("positive", 1), **(about.task or {})}


def saved_settings(about: Manifest) -> dict[str, Any]:
    """The settings with which to run it again.

    They gain --unseen, where it took data without splits as unseen and gave a notice of that. They
    lose the former default of --within, which is too loose for a threshold that was ignored.
    """
    assumed = any(line.startswith("The data has no splits, so all") for line in about.notices)
    too_loose = ignored_threshold(about) and about.settings.get("within") == {"accuracy": 0.01}
    return (
        about.settings
        | ({"unseen": True} if assumed else {})
        | ({"within": None} if too_loose else {})
    )


def has_seen_test(about: Manifest) -> bool:
    """Whether the run went on, with a notice, although its test samples were also in train."""
    said = " ".join(about.notices)
    in_val = "val samples are also in train" in said and "There is no test split" in said
    return in_val or "test samples are also in train" in said


def clusters_in(
    about: Manifest, split_by: str, ids: Iterable[str], cells: pd.DataFrame | None
) -> np.ndarray | None:
    """A run that stored no clusters may still have them in its rows or in the paths of images."""
    if (about.model.schema_ or {}).get("kind") == "images":
        matches = [re.search(split_by, path) for path in ids]
        names = pd.Series([own and own[own.lastindex or 0] for own in matches])
    elif cells is not None and split_by in cells:
        names = cells[split_by].astype(str).str.strip().str.casefold()
    else:
        return None
    return None if names.isna().any() else pd.factorize(names)[0]


def has_unlisted_weights(about: Manifest, shard: Location) -> bool:
    """Whether a shard holds a member's weights, though its marker does not say so."""
    return about.kind == "nes" and (shard / layout.WEIGHTS).is_file()


def _has_early_gaps(about: Manifest) -> bool:
    return "groups" in about.search and "positive" not in (about.task or {})


def ignored_threshold(about: Manifest) -> bool:
    """Whether the run recorded rates and gaps at 0.5, though it has another threshold."""
    return _has_early_gaps(about) and about.settings.get("threshold") not in (None, 0.5)


def ignored_positive(about: Manifest) -> bool:
    """Whether its `rate` is the share of class 1, though class 0 is the positive one."""
    return _has_early_gaps(about) and about.search["positive"] == 0


def is_wrong(summary: dict[str, Any], about: Manifest) -> bool:
    """Whether a stored summary has such rates and gaps."""
    return ignored_threshold(about) and "rule" not in summary


def inputs_of(entry: dict[str, Any], root: Location) -> Files:
    """What a manifest or a later attempt lists as its `inputs`. The first release listed none, but
    had the paths of its data, and the name of a model's file beside a copy of that.
    """
    if "inputs" in entry:
        return entry["inputs"]
    protected = entry.get("search", {}).get("protected")
    files = dict(files_named([entry.get("sources"), entry.get("spec"), protected]))
    if not root.filesystem and "model" in entry and (root / layout.ESTIMATOR).is_file():
        files[entry["model"]["name"]] = Path(root.path, layout.ESTIMATOR).stat().st_size
    return files


def predated(recorded: Mapping[str, Any], settings: Settings) -> dict[str, Any]:
    """The values that held, for those of `settings` that a run's `recorded` ones predate."""
    if isinstance(settings, MethodSettings):
        return {name: False for name in ("zero_cost", "stop_early") if name not in recorded}
    if not isinstance(settings, TrainSettings):
        return {}
    then: dict[str, Any] = {}
    unweighted = "sample_weight" not in recorded and recorded.get("class_weight") != "balanced"
    if unweighted and settings.class_weight == "auto":
        then["class_weight"] = "none"
    if "early_stop" not in recorded:
        then["early_stop"] = "never"
        then |= {"weight_decay": 1e-4} if settings.weight_decay is None else {}
    return then


def settings_to_compare(recorded: Mapping[str, Any], settings: Settings) -> dict[str, Any]:
    """A run's `recorded` settings in today's terms, for comparison with the `settings` that are to
    continue it. Those that it predates, and can go on with or without, are left out.
    """
    recorded = predated(recorded, settings) | dict(recorded)
    harmless = {"post_hoc", "sensitivity", "unseen"} - recorded.keys()
    return type(settings).parse(**recorded).model_dump(exclude=harmless)


def task_of_weights(origin: Mapping[str, Any]) -> Any:
    """The saved task in the metadata of weights. The first ones that rayx trained name none."""
    return origin.get("task", {"name": "classification"} if "cut" in origin else None)


def estimator_form(saved: Mapping[str, Any]) -> dict[str, Any]:
    """How a schema's `estimator` is laid out. Before runs said, members kept no constraints."""
    return saved.get("form", {"constrained": False})


def text_model(saved: Mapping[str, Any]) -> dict[str, Any]:
    """A saved text model, with how its tokens were made and padded before runs said so."""
    return {"types": 2, "settings": {}, "blank": [], "padding": "right", **saved}


def nes_settings(saved: Mapping[str, Any]) -> dict[str, Any]:
    """The settings in a searcher's checkpoint. What they do not name did not exist yet."""
    return {"zero_cost": False, "stop_early": False, **saved}


def centre_cropped(image: Image.Image, schema: Mapping[str, Any]) -> Image.Image:
    """An image, framed as for weights whose schema has a `shorter` side and no `frame`."""
    height, width = schema["size"]
    wide, high = (int(schema["shorter"] * side / min(image.size)) for side in image.size)
    smooth = Image.Resampling.BICUBIC if schema["bicubic"] else Image.Resampling.BILINEAR
    left, top = round((wide - width) / 2), round((high - height) / 2)
    return image.resize((wide, high), smooth).crop((left, top, left + width, top + height))
