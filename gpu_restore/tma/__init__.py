"""Tissue microarrays: finding and naming cores, and comparing replicate sections."""
