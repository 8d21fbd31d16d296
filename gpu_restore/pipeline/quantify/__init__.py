"""Images to labels and cell tables. `slide.py` takes a slide through the passes."""
