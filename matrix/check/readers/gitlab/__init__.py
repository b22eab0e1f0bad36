"""A reader of CI YAML that follows GitLab's semantics, and remembers where each value stands."""
