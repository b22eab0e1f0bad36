"""Shell scripts, evaluated as far as their text settles them. Nothing is ever run."""
