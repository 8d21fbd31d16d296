"""Checks on a table before it is judged: cells that were lost, and values that are not linear."""
