"""Proves changes equal for all inputs, by rewriting both versions to one form. docs/proofs.md has the claims."""
