"""One adapter for each family of passes."""
