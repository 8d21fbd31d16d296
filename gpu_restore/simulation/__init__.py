"""Slides, cell tables and cohorts with known truth."""
