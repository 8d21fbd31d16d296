"""Images to subcellular patterns. `study.py` has the order."""
