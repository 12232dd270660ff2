"""`rayx train`: train one model, and store it with its splits and outputs."""

from pathlib import Path
from typing import Any

from rayx.core.summary import Summary
from rayx.jobs.attempt import Attempt, where_from
from rayx.jobs.writing import with_hcm_head, write_reference
from rayx.models.inference import default_device
from rayx.models.reference import fit, load_reference
from rayx.runs import Record, layout
from rayx.settings import TrainSettings, takes


@takes(TrainSettings)
def train(
    model: Any,
    data: Any,
    out: str | Path,
    *,
    val: Any = None,
    test: Any = None,
    ood: Any = None,
    progress: bool = False,
    **options: Any,
) -> Summary:
    """Train a model, and save it with its splits and outputs in the folder `out`.

    >>> rayx.train("mlp", "digits", "runs/mlp").test_accuracy

    `ood` names samples of another kind, against which `rayx.analyze` judges the uncertainty scores.
    """
    settings = TrainSettings.parse(**options)
    with Attempt(out, "train") as attempt:
        sources = {"data": data, "val": val, "test": test, "ood": ood}
        reference = fit(
            load_reference(model, sources, settings, retrain=True), settings, progress=progress
        )
        reference.model.to(default_device())
        reference = with_hcm_head(reference, reference.splits.train, settings)
        outputs = reference.predictor.logged(reference.splits.held_out)
        origin = {"sources": where_from(**sources)}
        root = attempt.begin(
            lambda new: write_reference(new, reference, outputs, settings) | origin
        ).root
        record = Record(root)
        summary = attempt.finish(
            record.reference_metrics,
            **record.terms,
            task=reference.predictor.task.name,
            parameters=sum(parameter.numel() for parameter in reference.model.parameters()),
        )
    return Summary(summary, weights=str((root if root.filesystem else Path(out)) / layout.WEIGHTS))
