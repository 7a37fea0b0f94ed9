"""Compares the inner tensors of a module with those of its export, or of another module."""
