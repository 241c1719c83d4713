"""Messages as formulas: expressions, their operations and folds, and their derivatives.

A `Program` says what to compute, a `Plan` fits it to the arrays of a call, and each target turns
the plan's `Kernel` into code.
"""
