"""Runs of one change alone, and what each change must have met."""
