"""Cell tables to thresholds, normalized values and clusters. `cohort.py` has the order."""
