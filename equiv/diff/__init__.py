"""From a pair of graphs to the changes between them."""
