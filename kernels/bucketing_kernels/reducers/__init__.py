"""What runs on a schedule. `contract` says what each target does."""
