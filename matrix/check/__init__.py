"""Checking: from any hand-written file to training jobs, their problems, and a spec."""
