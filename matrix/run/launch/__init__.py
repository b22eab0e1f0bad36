"""Turn solved jobs into launch plans, which is all that the runner knows of them."""
