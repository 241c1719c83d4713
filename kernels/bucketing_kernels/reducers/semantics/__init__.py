"""Make a user's compiled loop give Python's value or NumPy's, or else an error.

Numba silently differs from both in a few operations. `rewriting` puts those of `replacements` in
their place, and `refusals` turns down what has no right form.
"""
