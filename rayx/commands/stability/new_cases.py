"""The chance of changing for samples that `rayx predict` is given, from a run's stored refits."""

from typing import TYPE_CHECKING, Any

import numpy as np

from rayx.analysis.stability import UNSTABLE
from rayx.commands.stability.keeping import estimators_in
from rayx.commands.stability.procedures import cells_for, refit_outputs
from rayx.core.feedback import notice
from rayx.data import Split
from rayx.deployment.run import Columns
from rayx.models.inference import default_device
from rayx.models.kinds.estimator import Estimator
from rayx.models.predictor import Predictor

if TYPE_CHECKING:
    from rayx.commands.stability.run import StabilityRun


def chances(run: "StabilityRun", build: Any) -> Columns | None:
    """`build` is the model itself, if that is an estimator."""
    task, about = run.task, run.record.about
    if not run.summary["kept"]:
        why = f", because {run.summary['unkept']}" * bool(run.summary["unkept"])
        notice(
            f"The run holds no refits{why}. So these samples get no chance of changing. For that, "
            "give them to `rayx stability` as --cases."
        )
        return None
    if about.model.is_estimator:
        stored = estimators_in([run.stored(member) for member in run.members], build.own)
        estimators, retuned = list(map(Estimator, stored)), about.settings["threshold"] is None

        def outputs(batch: Split) -> list[np.ndarray]:
            cells = cells_for(build, batch, about.model.schema_)
            return [
                refit_outputs(own, build, cells, batch, task, retuned=retuned) for own in estimators
            ]
    else:
        networks = [member.load(build).to(default_device()) for member in run.members]

        def outputs(batch: Split) -> list[np.ndarray]:
            return [Predictor(own, run.preprocess, task).outputs(batch.inputs) for own in networks]

    def columns(batch: Split, own: np.ndarray) -> dict[str, np.ndarray]:
        chance = run.found.prior.chances(task, own, np.stack(outputs(batch)))
        return {"chance": chance, "unstable": chance >= UNSTABLE}

    return columns
