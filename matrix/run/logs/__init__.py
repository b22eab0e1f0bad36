"""Training logs -> findings, and the measurements among them."""
