"""Train the networks that choose thresholds, on simulated cohorts of cell tables alone."""
