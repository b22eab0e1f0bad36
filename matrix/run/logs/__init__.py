"""Read training logs: their failures, progress, speed and memory."""
