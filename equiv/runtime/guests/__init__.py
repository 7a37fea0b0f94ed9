"""What runs in the process of a runtime that is not equiv's own ONNX Runtime.

Each `on_*.py` has a `VERSION`, and a function `load(file, **setup)` that returns a function from the inputs by name to
the list of outputs. It may have a `check(**setup)`, which raises if no model could load. It imports nothing of equiv
and keeps to Python 3.9, since it may run in another environment, and since a reproducer's script holds its text.
"""
