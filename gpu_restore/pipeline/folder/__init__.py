"""A results folder while a command writes to it: what is finished, and changing it safely."""
