"""Meets the obligations of a pair's changes within the plan of effort, and writes the ledger. It judges nothing."""
