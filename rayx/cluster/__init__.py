"""The Ray session, a Tuner inside a run folder, and jobs submitted from afar."""
