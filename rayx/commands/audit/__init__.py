"""`rayx audit`: every question about one model, in one run and one report."""
