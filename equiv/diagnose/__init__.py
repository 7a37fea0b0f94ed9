"""From a failure to its culprit, its smallest graph and a reproducer."""
