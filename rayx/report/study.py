"""All that `analyze` measures in some logs. Each measure is taken once, when it is first needed."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from rayx.analysis.ensemble import analyze_ensemble
from rayx.commands.alternatives.results import alternatives_in
from rayx.commands.contest.results import Contest
from rayx.commands.nes.results import FoundEnsemble
from rayx.commands.rashomon.details import witnesses_of
from rayx.commands.rashomon.results import RashomonSet
from rayx.core.errors import InputError
from rayx.core.feedback import notice
from rayx.core.summary import Summary
from rayx.report.search import best_trial, by_group
from rayx.runs import Record
from rayx.runs.grouping import by_covers_test, by_sample_group, groups_of_cases, rates_by_group
from rayx.settings import AnalyzeSettings, DefendSettings
from rayx.trials.choosing import are_trials, shortlist
from rayx.trials.defense.defending import TooFewTrials, defend_logs
from rayx.trials.joined import joined_predictions, member_name
from rayx.trials.log import Predictions, TrialLog
from rayx.trials.reading import merge, objective
from rayx.trials.uncertainty import Uncertainty

Measures = dict[str, Any]


class Study:
    def __init__(
        self, logs: list[TrialLog], settings: AnalyzeSettings, compare: Sequence[Any] | None
    ) -> None:
        self.logs, self.log, self._compare = logs, merge(logs), compare
        self.goal = objective(logs, settings)
        self.column = (self.log.column(self.goal[0], "metric"), self.goal[1]) if self.goal else None
        self.rashomon = [
            RashomonSet(log.record, log.table["trial"])
            for log in logs
            if log.record and log.record.kind == "rashomon"
        ]
        self.contests = list(map(Contest, self.records("contest")))
        self.searched = [
            FoundEnsemble(own) for own in self.records("nes") if FoundEnsemble.is_in(own)
        ]
        if len(self.contests) + len(self.records("alternatives")) == len(logs):
            # Models that were built to make a point are no ensemble.
            settings = settings.model_copy(update={"ensemble": False, "uncertainty": False})
        if len(logs) == len(self.searched) == 1 and settings.order is None:
            settings = settings.model_copy(update={"order": self.searched[0].combined.r})
        self.settings = settings

    def records(self, kind: str) -> list[Record]:
        return [log.record for log in self.logs if log.record and log.record.kind == kind]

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
        if column := self.column:
            found.update(metric=column[0], mode=column[1], best=best_trial(log, *column))
            found.update({"groups": by_group(log, group, *column)} if group else {})
        return found | {
            "rashomon": _one_or_all(self.of_rashomon),
            "contest": _one_or_all(self.of_contests),
            "alternatives": _one_or_all(self.of_alternatives),
            "by": self.rates,
            "nes": _one_or_all(self.of_searched),
            "ensemble": self.ensemble,
            "uncertainty": self.scored.measures(self.settings) if self.scored else None,
            "defenses": self.defenses,
        }

    @cached_property
    def group(self) -> str | None:
        """The column by which the trials are grouped."""
        if self.settings.group:
            return self.log.column(self.settings.group)
        own = ["source", "experiment"] if self.log.record is None else ["contender"]
        return next((column for column in own if column in self.log.table), None)

    @cached_property
    def of_rashomon(self) -> list[Measures]:
        each, by = [found.measures() for found in self.rashomon], self.settings.by
        if len(each) == 1:
            groups = None if by is None else by_sample_group(self.rashomon[0], by)
            each[0] |= {"witnesses": witnesses_of(self.rashomon[0]), "groups": groups}
        return each

    @cached_property
    def groups_of_cases(self) -> list[Any]:
        by = self.settings.by
        return [None if by is None else groups_of_cases(own, by) for own in self.contests]

    @cached_property
    def of_contests(self) -> list[Measures]:
        return [
            own.measures() | {"groups": None if groups is None else own.by(groups)}
            for own, groups in zip(self.contests, self.groups_of_cases, strict=True)
        ]

    @cached_property
    def of_alternatives(self) -> list[Measures]:
        return [alternatives_in(record).measures() for record in self.records("alternatives")]

    @cached_property
    def of_searched(self) -> list[Measures]:
        return [own.measures() for own in self.searched]

    @property
    def within(self) -> dict[str, str]:
        """What counted as equally good, by the name of the log."""
        kinds = {
            "rashomon": self.of_rashomon,
            "contest": self.of_contests,
            "alternatives": self.of_alternatives,
        }
        left = {kind: iter(each) for kind, each in kinds.items()}
        return {
            log.name: next(left[log.record.kind])["within"]
            for log in self.logs
            if log.record and log.record.kind in left
        }

    @cached_property
    def defenses(self) -> list[Summary]:
        """The comparison that was asked for, or those that a sweep was run for."""
        logs, goal, record = self.logs, self.goal, self.logs[0].record
        given = DefendSettings.parse(
            **self.settings.model_dump(include=set(DefendSettings.model_fields), exclude_unset=True)
        )
        if self._compare:
            if goal is None:
                raise InputError("--compare needs a --metric.")
            return [defend_logs(logs, self._compare, goal, given)]
        if len(logs) > 1 or not goal or not record or record.kind != "sweep" or given.average_over:
            return []
        present = set(logs[0].table.get("contender", ()))
        pairs = [pair for pair in record.about.settings["compare"] if present >= set(pair)]
        try:
            return [defend_logs(logs, pair, goal, given) for pair in pairs]
        except TooFewTrials as error:
            notice(str(error))
            return []

    @cached_property
    def rates(self) -> Measures | None:
        """Of the run's own classifier: the one that it trained or started from, or its ensemble."""
        record, by, searched = self.logs[0].record, self.settings.by, self.searched
        if by is None:
            return None
        if (
            len(self.logs) > 1
            or not record
            or not (record.search or record.kind == "train" or searched)
        ):
            raise InputError(
                "--by needs the folder of one `rayx train`, `rashomon`, `contest`, `alternatives` "
                "or `nes`."
            )
        if not record.task.has_classes:
            if record.kind in ("rashomon", "contest"):
                return None
            raise InputError(
                f"--by gives the rates of a classifier, and this is {record.task.name}."
            )
        if record.kind == "contest" and not by_covers_test(record, by):
            return None
        outputs = searched[0].test_outputs() if searched else record.reference("test")
        return rates_by_group(record, outputs, by, self.settings.positive)

    @property
    def selects(self) -> bool:
        """Whether the ensemble is a selection of trials, and not all the models."""
        return are_trials(self.logs) and self.settings.weights is None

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
        numbers = {}
        for log in self.logs:
            trials: list[int] = []
            if log.record and FoundEnsemble.is_in(log.record):
                trials = FoundEnsemble(log.record).trials
            elif log.record and log.record.kind == "rashomon":
                trials = RashomonSet(log.record).models["trial"].tolist()
            for at, trial in enumerate(trials):
                numbers[member_name(log, self.logs, trial)] = member_name(log, self.logs, at)
        return numbers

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
        # A Rashomon set is deployed as a mixture, so its scores are judged as one.
        r = 1 if self.rashomon and self.settings.order is None else self.r
        return Uncertainty(self.logs, self.logged, r, self.weights)


def _one_or_all(each: list[Measures]) -> Any:
    return each[0] if len(each) == 1 else each or None
