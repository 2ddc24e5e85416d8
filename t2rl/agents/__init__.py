"""The algorithms. There is one of each, for all families."""
