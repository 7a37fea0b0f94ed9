"""This project's own passes, one a file."""
