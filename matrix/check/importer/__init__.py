"""Turn a hand-written matrix into a spec, and prove that it renders the same jobs."""
