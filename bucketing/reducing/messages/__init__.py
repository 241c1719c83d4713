"""Messages as formulas, and how a user's function is recorded as one.

torch.compile traces this package, so it is written in plain classes, tuples and loops.
"""
