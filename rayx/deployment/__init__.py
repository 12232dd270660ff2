"""A run's models put to use: predictions, flags, guarantees and exported files."""
