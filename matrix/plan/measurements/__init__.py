"""What jobs measured: the file beside a spec, and what it implies for the spec's jobs."""
