"""`rayx alternatives`: moving a model towards a smaller gap, or away from a column."""
