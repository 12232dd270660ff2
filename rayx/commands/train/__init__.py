"""`rayx train`: one model, with its splits and outputs."""
