"""`rayx rashomon`: equally good models that disagree with the user's."""
