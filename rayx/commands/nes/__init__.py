"""`rayx nes`: neural ensemble search."""
