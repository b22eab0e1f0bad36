"""Run the rules on hand-written files, and fix what has only one fix."""
