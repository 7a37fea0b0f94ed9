"""The forms that a rule's pattern can take, and what tells some of them from the others."""
