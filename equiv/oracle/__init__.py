"""Measures a gap, and what explains it. It judges nothing."""
