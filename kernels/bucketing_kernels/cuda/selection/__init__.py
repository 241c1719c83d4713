"""The order statistics on a GPU."""
