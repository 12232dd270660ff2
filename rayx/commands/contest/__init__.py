"""`rayx contest`: for each case, the cheapest model that decides it otherwise."""
