"""Figures and HTML pages, from arrays and tables."""
