"""Where the figures in the docs are measured."""
