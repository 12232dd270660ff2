"""All that `analyze` measures in some logs. Each measure is taken once, when it is first needed."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from rayx.analysis.ensemble import analyze_ensemble
from rayx.core.errors import InputError
from rayx.core.feedback import notice
from rayx.core.summary import Summary
from rayx.report.run_report import RunReport
from rayx.report.search import by_group
from rayx.runs.grouping import by_covers_test, rates_by_group
from rayx.settings import AnalyzeSettings, DefendSettings
from rayx.trials.choosing import shortlist
from rayx.trials.defense.defending import TooFewTrials, defend_logs
from rayx.trials.defense.models import compare_models
from rayx.trials.front import in_columns, outcome
from rayx.trials.joined import joined_predictions, member_name
from rayx.trials.log import Predictions, TrialLog
from rayx.trials.reading import merge, objectives
from rayx.trials.reasons import Reason, reasons
from rayx.trials.uncertainty import Uncertainty

Measures = dict[str, Any]


class Study:
    def __init__(
        self,
        logs: list[TrialLog],
        reports: list[RunReport],
        settings: AnalyzeSettings,
        compare: Sequence[Any] | None,
    ) -> None:
        """`reports` are of those logs that are rayx's own runs."""
        self.logs, self.log, self.reports, self._compare = logs, merge(logs), reports, compare
        self.alone = reports[0] if len(logs) == len(reports) == 1 else None
        """The report of the one run, if nothing else is analyzed."""
        self.measured = [report for report in reports if report.measures]
        self.models = (
            compare_models(logs, compare, settings)
            if compare and any(log.stands_for for log in logs)
            else None
        )
        """The comparison of two runs that each stand for one model, if that was asked for."""
        named = None if self.models else objectives(logs, settings, settings.constraints)
        self.goal = named.first if named else None
        self.objectives = in_columns(self.log, named) if named else None
        """The first metric as each log can find it, and all in the spelling of the merged log."""
        # An ensemble has the size and the latency of all its members together.
        costly = named and not named.is_plain
        if self.models or costly or sum(not report.combines for report in reports) == len(logs):
            settings = settings.model_copy(update={"ensemble": False, "uncertainty": False})
        if self.alone and settings.order is None:
            settings = settings.model_copy(update={"order": self.alone.order})
        self.settings = settings

    @cached_property
    def measures(self) -> Measures:
        """What `analyze --json` prints."""
        log = self.log
        found: Measures = {
            "trials": len(log.table),
            "failed": int((log.table["status"] == "failed").sum()),
            "skipped": dict(log.skipped),
            "metrics": log.metrics,
        }
        group = self.group
        if own := self.objectives:
            found |= outcome(log, own) | ({"groups": by_group(log, group, own)} if group else {})
        return found | {
            "importance": self.importance,
            "by": self.rates,
            "ensemble": self.ensemble,
            "uncertainty": self.scored.measures(self.settings) if self.scored else None,
            "defenses": self.defenses,
        }

    @cached_property
    def importance(self) -> list[Reason]:
        wanted = self.settings.importance and not any("data_sets" in own for own in self.defenses)
        return reasons(self.log, self.objectives, self.group) if wanted and self.objectives else []

    @cached_property
    def group(self) -> str | None:
        """The column by which the trials are grouped."""
        if self.settings.group:
            return self.log.column(self.settings.group)
        own = ["source", "experiment"] if self.log.record is None else ["contender"]
        return next((column for column in own if column in self.log.table), None)

    @cached_property
    def defenses(self) -> list[Summary]:
        """The comparison that was asked for, or those that a sweep was run for."""
        if self.models:
            return [self.models]
        logs, goal = self.logs, self.goal
        given = DefendSettings.parse(
            **self.settings.model_dump(include=set(DefendSettings.model_fields), exclude_unset=True)
        )
        if self._compare:
            if goal is None:
                raise InputError("--compare needs a --metric.")
            return [defend_logs(logs, self._compare, goal, given)]
        if not (self.alone and goal) or given.average_over:
            return []
        present = set(logs[0].table.get("contender", ()))
        pairs = [pair for pair in self.alone.comparisons() if present >= set(pair)]
        try:
            return [defend_logs(logs, pair, goal, given) for pair in pairs]
        except TooFewTrials as error:
            notice(str(error))
            return []

    @cached_property
    def rates(self) -> Measures | None:
        """Of the run's own classifier: the one that it trained or started from, or its ensemble."""
        if (by := self.settings.by) is None:
            return None
        if not self.alone or (outputs := self.alone.rated_outputs()) is None:
            raise InputError("--by needs the folder of one run that has a model or an ensemble.")
        record, task = self.alone.record, self.alone.record.task
        if not (self.alone.needs_rates or (task.has_classes and by_covers_test(record, by))):
            return None
        if not task.has_classes:
            raise InputError(f"--by gives the rates of a classifier, and this is {task.name}.")
        return rates_by_group(record, outputs, by, self.settings.positive)

    @property
    def selects(self) -> bool:
        """Whether the ensemble is a selection of trials, and not all the models."""
        return all(log.selects for log in self.logs) and self.settings.weights is None

    @cached_property
    def logged(self) -> dict[str, Predictions]:
        """The predictions of the models that may be members."""
        settings = self.settings
        logged = joined_predictions(self.logs) if settings.ensemble or settings.uncertainty else {}
        if logged and self.selects:
            return shortlist(
                self.logs, logged, settings.top, self.goal if settings.metric else None
            )
        if settings.top:
            raise InputError(
                "--top chooses among trials that logged predictions, and takes no --weights."
            )
        return logged

    @cached_property
    def ensemble(self) -> Summary | None:
        first = next(iter(self.logged.values()), None)
        if not self.settings.ensemble or not first or len(first.stack) < 2:
            return None
        splits: Any = {split: (own.stack, own.outcomes) for split, own in self.logged.items()}
        numbers = self._member_numbers()
        return analyze_ensemble(
            **splits,
            weights=self.settings.weights,
            r=self.settings.order,
            size=self.settings.select,
            selected=self.selects,
            task=first.task,
            names=[numbers.get(trial, trial) for trial in first.stack.ids],
        )

    def _member_numbers(self) -> dict[Any, Any]:
        """From the ids of trials to the numbers that `--member` takes, for runs that have those."""
        return {
            member_name(log, self.logs, trial): member_name(log, self.logs, at)
            for report in self.reports
            if (log := report.log)
            for at, trial in enumerate(report.member_trials)
        }

    @property
    def r(self) -> float:
        given = self.settings.order
        return float(self.ensemble.r if self.ensemble else 1 if given is None else given)

    @property
    def weights(self) -> Any:
        """Of each model that is `logged`, in the ensemble."""
        if not (self.ensemble and self.selects):
            return self.settings.weights
        return [
            trial in self.ensemble.selection for trial in next(iter(self.logged.values())).stack.ids
        ]

    @cached_property
    def scored(self) -> Uncertainty | None:
        if not (self.logged and self.settings.uncertainty):
            return None
        # Variants of one model are deployed as a mixture, so their scores are judged as one.
        mixed = any(report.run.varies_reference and report.combines for report in self.reports)
        r = 1 if mixed and self.settings.order is None else self.r
        return Uncertainty(self.logs, self.logged, r, self.weights)
