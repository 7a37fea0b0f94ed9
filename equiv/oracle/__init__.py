"""Decides whether a gap is rounding or a bug."""
