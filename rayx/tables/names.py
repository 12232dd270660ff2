"""The names of columns: which one a user means, and what a name says about its column."""

import re

from rayx.core.errors import InputError, listing, nearest

CONFIG = "config/"
POINT = "search_point"
"""Where a trial of `rayx search` lies in its space."""
MUTATIONS = "search_mutations"
"""What a scheduler such as PBT has since changed in its config, as JSON."""
BOOKKEEPING = {
    *("trial", "source", "status", "failure", "trial_id", "experiment_id", "experiment_tag"),
    *("timestamp", "date", "pid", "hostname", "node_ip", "time_this_iter_s", "time_since_restore"),
    *("iterations_since_restore", "timesteps_since_restore", "warmup_time", "checkpoint_dir_name"),
    *("should_checkpoint", "evaluator", "started", "eval_started", "attempt", "logdir", "done"),
    *("experiment", "stage", "reported_status", "last_iteration", POINT, MUTATIONS),
}
_PARAMETER_PREFIXES = (CONFIG, "config.", "params_", "params.", "param_")
_RESULT_WORDS = {
    *("acc", "accuracy", "loss", "err", "error", "score", "reward", "auc", "auroc", "f1", "nll"),
    *("recall", "mse", "rmse", "mae", "value", "metrics", "test", "val", "valid", "validation"),
    *("perplexity", "ppl", "brier", "ece", "latency", "bleu", "rouge", "fitness", "throughput"),
    *("iou", "miou", "dice", "ndcg", "mcc", "psnr", "ssim", "fid", "wer", "r2", "mape", "flops"),
    *("sensitivity", "specificity"),
}
_RECORD_WORDS = {
    *("id", "index", "number", "name", "run", "trial", "column", "unnamed", "state", "created"),
    *("time", "runtime", "date", "datetime", "seconds", "duration", "iteration", "step"),
}
_LOWER = {
    *("loss", "err", "error", "nll", "mse", "rmse", "mae"),
    *("perplexity", "brier", "ece", "latency"),
}
_HIGHER = {
    *("acc", "accuracy", "auc", "auroc", "reward", "f1"),
    *("precision", "recall", "bleu", "fitness"),
}
_TURNING = {"neg", "negative", "minus", "rank", "std", "drop", "gap", "diff", "delta", "time", "to"}


def _words(name: str) -> set[str]:
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    return {*re.findall(r"[a-z]+\d?", parted), *re.findall(r"[a-z]+", name.lower())}


def implied_mode(metric: str) -> str | None:
    """'min' for a loss and 'max' for an accuracy; None unless the name leaves no doubt."""
    words = _words(metric.rpartition("/")[2])
    if words & _TURNING or bool(words & _LOWER) == bool(words & _HIGHER):
        return None
    return "min" if words & _LOWER else "max"


def plain_name(name: object) -> str:
    """A name without its letter case, spaces and punctuation: 'Test Accuracy' is test_accuracy."""
    return re.sub(r"[\s_\-./]+", "", str(name).casefold())


def short_name(column: str) -> str:
    prefix = next(filter(column.startswith, _PARAMETER_PREFIXES), "")
    return column.removeprefix(prefix)


def find_column(name: str, columns: list[str], what: str = "column", file: str = "") -> str:
    """The column that a user means: by its name, loosely spelt, or without its prefix.

    A 'metric' is a result, unless it is named in full. Any other column is a hyperparameter first.
    """
    prefixed = [c for c in columns if short_name(c) != c]
    as_parameter = [
        [c for c in prefixed if short_name(c) == name],
        [c for c in prefixed if plain_name(short_name(c)) == plain_name(name)],
    ]
    as_written = [
        [c for c in columns if c == name],
        [c for c in columns if plain_name(c) == plain_name(name)],
    ]
    as_result = [c for c in columns if c.endswith((f"/{name}", f".{name}")) and short_name(c) == c]
    nested = [c for c in columns if c.endswith(f"/{name}")]
    if what == "metric":
        tries = [*as_written, as_result]
    elif name in BOOKKEEPING:
        tries = [*as_written, *as_parameter, nested]
    else:
        tries = [*as_parameter, *as_written, as_result, nested]
    for matches in tries:
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise InputError(
                f"The {what} {name!r} could be {listing(matches)}. Give its full name."
            )
    offered = [column for column in columns if column not in BOOKKEEPING]
    where = f" in {file}" if file else ""
    raise InputError(f"There is no {what} {name!r}{where}. {nearest(name, offered)}")


def looks_like_parameter(column: str, *, fractions: bool = False) -> bool:
    """For tables that do not mark their hyperparameters with a prefix. A precision is a result if
    it holds `fractions`, and otherwise a number of bits.
    """
    if (fractions and "precision" in _words(column)) or plain_name(column) == "gradnorm":
        return False
    return not _words(column) & (_RESULT_WORDS | _RECORD_WORDS) or column.lower() == "step_size"
