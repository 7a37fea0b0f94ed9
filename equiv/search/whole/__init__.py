"""Runs of the whole graphs, which are the source of witnesses."""
