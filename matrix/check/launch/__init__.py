"""The launch checks, which `render` and `validate` share."""
