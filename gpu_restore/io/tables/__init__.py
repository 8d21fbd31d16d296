"""Cell tables, ours and other tools', read into one layout."""

from gpu_restore.io.tables.table import Table, open_table

__all__ = ["Table", "open_table"]
