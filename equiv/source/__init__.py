"""A PyTorch module or a Python function as one side of a pair. Only `torch_*` and what they import need PyTorch."""
