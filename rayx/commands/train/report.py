"""What is said of a trained model."""

from rayx.core.summary import Summary
from rayx.report.rule import unusual_terms
from rayx.report.run_report import RunReport
from rayx.report.terminal import say, say_next
from rayx.settings import TrainSettings


class TrainReport(RunReport):
    settings_class = TrainSettings

    def show(self, summary: Summary) -> None:
        val, test = (self.record.task.verdict(summary, split) for split in ("val_", "test_"))
        say(
            f"Trained {summary.parameters:,} parameters: {val} on validation data, and {test} on "
            "test data.",
            "bold",
        )
        for sentence in (*unusual_terms(self.record), f"Weights: {summary.weights}"):
            say(sentence)
        say_next("See which predictions to distrust:", self.report_command)
