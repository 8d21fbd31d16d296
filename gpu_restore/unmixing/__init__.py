"""Subcellular patterns: objects, their types, and each sample's share of each pattern."""
