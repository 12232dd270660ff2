"""Built-in networks, a user's own, their weights, and the one training loop."""
