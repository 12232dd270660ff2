"""The parts of `rayx rashomon`: its problem, its methods, and its log."""
