"""`rayx rashomon`: its goals, its methods and baselines, and its job."""
