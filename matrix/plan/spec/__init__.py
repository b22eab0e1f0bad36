"""A spec file, checked and typed."""
