"""`rayx alternatives`: steering a model towards a smaller gap, or away from a column."""
