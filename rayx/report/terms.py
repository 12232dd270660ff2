"""What each term means. A section explains those that it uses, and the glossary has them all."""

import re
from typing import NamedTuple

from rayx.report.section import Section


class Term(NamedTuple):
    name: str
    pattern: str
    meaning: str


SCORES = {
    "margin": "the model's own margin is small, so that it nearly decided otherwise",
    "max-softmax": "the model's confidence is low",
    "entropy": "the probability is spread over several classes",
    "energy": "the evidence for every class is weak",
    "disagreement": "the models disagree",
    "sigma": "the predicted error is large",
    "hcm": "a second head (HCM) finds the features inconsistent",
    "knn": "no training sample is similar",
    "mahalanobis": "the features lie far from those of the training samples",
    "flip-cost": "a tiny change of the model would alter the decision",
    "fdbd": "the sample lies near the boundaries between the classes",
    "columns": "a cell is unlike those of the training rows",
}
"""When each score is high."""

TERMS = [
    Term("Reference", r"\b[Rr]eference", "Your own model, with which the others are compared."),
    Term(
        "Equally good",
        r"[Ee]qually good|the bound",
        "Within the bounds that you set on validation data, such as 5% more loss than your model.",
    ),
    Term("Rashomon set", "Rashomon", "All the models that are equally good."),
    Term("ε (epsilon)", "ε", "How much higher than your model's the loss may be: 0.05 means 5%."),
    Term(
        "Candidate", r"[Cc]andidate|evaluations", "A model that a search tried, in one evaluation."
    ),
    Term(
        "Member",
        r"\b[Mm]ember",
        "One of the equally good models that were found, or one model of an ensemble.",
    ),
    Term(
        "Ambiguity",
        "[Aa]mbiguity",
        "The share of samples that at least one equally good model decides otherwise.",
    ),
    Term(
        "Discrepancy",
        "discrepancy",
        "The largest share of samples that a single such model decides otherwise.",
    ),
    Term(
        "Viable range",
        "viable range",
        "How far a sample's prediction varies among the equally good models.",
    ),
    Term(
        "Capacity",
        "capacity",
        "How many classes are in play for a sample; 1 means that all models agree.",
    ),
    Term(
        "Refit",
        "[Rr]efit",
        "Your model, trained again in the same way on a bootstrap sample or with another seed.",
    ),
    Term(
        "Churn", "[Cc]hurn", "The share of decisions that one retraining would change, on average."
    ),
    Term(
        "Unstable",
        "[Uu]nstable",
        "Of a decision: retraining changes it at least one time in twenty.",
    ),
    Term("Witness", "[Ww]itness", "A model that was aimed at one case, to decide it otherwise."),
    Term(
        "Flip cost",
        "flip cost|[Ff]lips are|that flip",
        "How much higher the witness's validation loss is than your model's.",
    ),
    Term(
        "Divergence",
        "diverge(s|nce)",
        "How far the closest witness's probabilities lie from your model's, as a rise in loss.",
    ),
    Term(
        "Site",
        r"\bsites?\b",
        "A layer whose outputs a search scales and shifts, to make another model (FiLM).",
    ),
    Term(
        "TVD",
        "TVD",
        "Total variation distance: how much probability moves between two models' predictions.",
    ),
    Term(
        "CMA-ES",
        "CMA-ES",
        "A search that learns from each generation of candidates where to try next. An island is "
        "one such search, and fitness is what it raises.",
    ),
    Term(
        "Parity gap",
        "parity",
        "The highest group's selection rate less the lowest's, in percentage points.",
    ),
    Term(
        "Opportunity gap",
        "opportunity",
        "The same gap in the true positive rate: among those who should be selected.",
    ),
    Term(
        "Odds gap",
        r"\bodds",
        "The larger of the gaps in the true positive rate and in the false positive rate.",
    ),
    Term("Recall", r"\brecall", "The share of a class's samples that are predicted as that class."),
    Term(
        "NLL",
        "NLL",
        "Negative log-likelihood, the usual loss. It is low when the truth gets a high "
        "probability.",
    ),
    Term("Brier", "Brier", "The squared error of the probabilities. Lower is better."),
    Term("ECE", "ECE", "The mean gap between confidence and accuracy. Lower is better."),
    Term(
        "AUROC",
        r"\bAU(RO)?C\b",
        "The chance that a score ranks a positive case above a negative one: 0.5 is guessing, and "
        "1 is perfect.",
    ),
    Term(
        "AURC",
        "AURC",
        "The mean error rate as ever more of the least certain samples are left out. Lower is "
        "better.",
    ),
    Term(
        "OOD",
        "OOD|--ood",
        "Out of distribution: samples of another kind than the model was trained on.",
    ),
    Term(
        "FPR at 95% TPR",
        "FPR",
        "The share of those that pass a limit which 95% of the familiar samples pass.",
    ),
    Term(
        "r",
        r"\br = |order r",
        "How an ensemble's probabilities are averaged: 1 is the plain mean, and 0 the geometric "
        "mean.",
    ),
    Term(
        "Temperature",
        "temperature",
        "Softens the probabilities if it is above 1, and sharpens them if below.",
    ),
    Term(
        "σ (sigma)", "σ(?!₀)", "The size of the error that a model expects of its own prediction."
    ),
    Term(
        "HCM's u",
        "HCM",
        "A score of uncertainty from hyperspherical confidence mapping, a small extra head on the "
        "model.",
    ),
    Term(
        "Margin",
        r"\bmargin\b",
        "How far a prediction lies from the threshold, or its class from the next likeliest.",
    ),
    *(
        Term(name, rf"(?<![\w-]){name}\b", f"A score that is high when {SCORES[name]}.")
        for name in ("max-softmax", "entropy", "energy", "knn", "mahalanobis", "flip-cost", "fdbd")
    ),
    Term(
        "Cell",
        r"\bcells\b|\bcell of\b|\bparameters cell\b",
        "The building block that defines a network's architecture.",
    ),
    Term(
        "Surrogate",
        "surrogate|embedding",
        "A cheap model that predicts how a cell would do, or whom it would agree with, without "
        "training it.",
    ),
    Term(
        "τ and ρ",
        "τ|ρ|Spearman",
        "Kendall's and Spearman's rank correlations: 1 is the same order, 0 no relation, and −1 "
        "the reverse.",
    ),
    Term(
        "The vote, κ and δ",
        "κ|the vote",
        "Many small searches of κ trials are drawn from the log. The vote concludes if all but a "
        "share δ agree.",
    ),
    Term(
        "(K, R) split",
        r"\(K, R\)",
        "The trials are dealt into R groups of K, and it concludes only what every group does.",
    ),
    Term(
        "Naive rule", "naive", "The comparison as it is usually made, such as which mean is better."
    ),
]


def terms_in(section: Section) -> list[Term]:
    texts = [*section.findings, *section.warnings]
    for part in section.parts:
        texts += [part.caption, *map(str, getattr(part, "header", ()))]
        texts += [str(row[0]) for row in getattr(part, "rows", ())[:20]]
    text = " ".join(texts)
    return [term for term in TERMS if re.search(term.pattern, text)]
