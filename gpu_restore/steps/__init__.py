"""The single steps, from arrays and tables to new ones. They know of no results folder."""
