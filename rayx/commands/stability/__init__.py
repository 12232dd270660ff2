"""`rayx stability`: the chance that retraining would change each decision."""
