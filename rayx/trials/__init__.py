"""Logs of trials: anyone's Tune folders and tables, and rayx's own runs seen as such."""
