"""The public functions: whole commands, and single steps on arrays and tables."""
