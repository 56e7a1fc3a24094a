"""Runs the same workloads against wakeq and its peers, and reports the ratios."""
