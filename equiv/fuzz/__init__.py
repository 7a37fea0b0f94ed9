"""Generates and mutates graphs."""
