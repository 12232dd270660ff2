"""Does "A beats B" hold up? `rayx defend` checks a log, and `rayx sweep` runs the experiment."""
