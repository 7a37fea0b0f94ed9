"""The second check of a proof: it runs what was called equal, and knows none of the prover's rules."""
