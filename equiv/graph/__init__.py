"""Loading, signatures, value ranges, structural hashes and cutting."""
