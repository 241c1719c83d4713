"""Running functions over a schedule's mailboxes, in NumPy, CuPy, torch and JAX."""
