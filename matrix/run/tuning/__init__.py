"""Run the trials that `plan.tuning` chooses, on any back end, and read what they measured."""
