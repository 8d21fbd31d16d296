"""Collecting what `report.html` shows; `gpu_restore.report` draws it."""
