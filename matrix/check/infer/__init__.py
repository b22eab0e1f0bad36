"""From what a reader found, to training jobs and what is expected of each."""
