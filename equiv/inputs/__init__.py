"""Input domains, and the recipes that fill them."""
