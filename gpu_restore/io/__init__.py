"""Images, tables, panels, the results folder and exports."""
