"""Memory and speed estimates: pure functions of a Setup."""
