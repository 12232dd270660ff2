"""By which rule a run's models decide, and how its loss is weighted."""

from rayx.core.summary import amount
from rayx.core.task import Task
from rayx.report.section import sentence_list
from rayx.runs import Record
from rayx.runs.cases import list_name

_MOST_CLASSES = 6


def decision_in_words(task: Task) -> str | None:
    """None unless a decision is a yes or a no."""
    if not task.has_cut_off:
        return None
    if not task.takes_logits:
        return f"A prediction above {amount(task.threshold or 0)} counts as selected."
    above = f"above a probability of {task.rule.probability:g}"
    if not task.has_classes:
        return f"A label is predicted {above}."
    selected = f", and {task.names[0]} counts as selected" * (task.positive == 0)
    return f"The class {task.names[1]} is predicted {above}{selected}."


def weighting_in_words(record: Record) -> list[str]:
    """Nothing, if all samples count alike."""
    task, sentences = record.task, []
    if task.class_weights and task.has_classes and len(task.names) <= _MOST_CLASSES:
        pairs = zip(task.names, task.class_weights, strict=True)
        each = sentence_list(f"{name} by {weight:.3g}" for name, weight in pairs)
        sentences.append(f"The loss weights the class {each}.")
    elif task.class_weights:
        sentences.append("The loss has class weights.")
    if column := record.sample_weight:
        cases = " Each case counts once." * record.has_samples(list_name(1))
        sentences.append(f"In the loss and in every rate, a row counts by its {column}.{cases}")
    return sentences


def unusual_terms(record: Record) -> list[str]:
    """Sentences on the rule and the weights, where they are not the plain ones."""
    task = record.task
    plain = (task.threshold is None and task.positive == 1) or not task.takes_logits
    decision = None if plain else decision_in_words(task)
    return [*filter(None, [decision]), *weighting_in_words(record)]
