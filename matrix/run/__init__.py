"""Running: from solved jobs to generated files, the runner, and the logs that come back."""
