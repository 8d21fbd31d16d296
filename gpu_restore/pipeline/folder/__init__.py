"""A command's hold on a results folder: what is finished in it, and changing it safely."""
