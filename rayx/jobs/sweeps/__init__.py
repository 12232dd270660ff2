"""`rayx sweep`: the defended experiment, from its description to its verdicts."""
