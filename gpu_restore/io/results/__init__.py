"""The results folder: its layout, reading it, and replacing it safely."""
