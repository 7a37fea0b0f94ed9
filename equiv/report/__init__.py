"""Turns results into terminal output, JSON, JUnit or HTML."""
