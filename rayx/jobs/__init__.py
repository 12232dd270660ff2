"""Whole jobs: a searcher, a trainable and a Tuner, with a run folder to show for it."""
