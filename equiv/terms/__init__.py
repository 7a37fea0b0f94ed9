"""Tensors as symbolic terms, in which operators state their meaning."""
