"""What the cells are and where they lie: clusters, named types, regions and replicates."""
