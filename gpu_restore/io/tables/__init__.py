"""Cell tables, ours and other tools', read into one layout."""
