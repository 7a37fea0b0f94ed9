"""Runs of a conversion to fewer bits, whose layers are its changes."""
