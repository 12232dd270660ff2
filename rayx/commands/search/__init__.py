"""`rayx search`: from a user's trainable to an ensemble of its trials."""
