"""Execution providers, and sessions on them."""
