"""The folder of `rayx sweep`."""

from dataclasses import replace
from typing import Any

from rayx.commands.run import again
from rayx.commands.trainings import TrainingsRun
from rayx.core.errors import InputError
from rayx.core.user_code import names_a_function
from rayx.runs.manifest import GIVEN_AGAIN
from rayx.trials.log import Design, TrialLog


class SweepRun(TrainingsRun):
    extended_by = ("budget",)

    def log(self, name: str = "the run") -> TrialLog:
        whole = bool(self.summary and not self.summary.get("stopped_early"))
        design = Design(self.record.about.settings, len(self.record.history("r")) - 1, whole)
        return replace(super().log(name), dependence=[], not_adaptive=True, design=design)

    def arguments(self, given: dict[str, Any]) -> dict[str, Any]:
        """The user's own trainable is given again as `model`."""
        spec, found = dict(self.record.manifest.get("spec") or {}), dict(given)
        model, data = found.pop("model", None), found.pop("data", None)
        inner = [spec.get("rule"), *spec.get("train", {}).values()]
        if not spec or any(map(names_a_function, inner)):
            raise InputError(
                "This sweep's spec is not in the run, or names code. Continue it with "
                "`rayx sweep SPEC --out DIR --resume-if-exists`."
            )
        if "trainable" in spec:
            spec["trainable"] = again("model", GIVEN_AGAIN, model)
        else:
            spec["model"] = again("model", spec.get("model"), model)
            spec["data"] = again("data", spec.get("data"), data)
        return found | {"spec": spec}
