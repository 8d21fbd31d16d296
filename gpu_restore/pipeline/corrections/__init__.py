"""The gates, rules and ignored regions that a results folder keeps from command to command."""
