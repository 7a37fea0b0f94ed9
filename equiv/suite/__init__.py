"""`pytest --equiv`: records the rewrites that a suite makes, and checks them.

The tests' process only copies models. A worker judges them, so that neither side can disturb the other.
"""
