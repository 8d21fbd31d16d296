"""Segmentation and measurement of one tile."""
