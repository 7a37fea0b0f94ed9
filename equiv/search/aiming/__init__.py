"""Finds inputs of the whole model that reach a change."""
