"""A spec, solved into jobs: the batch split, the layout and the names."""
