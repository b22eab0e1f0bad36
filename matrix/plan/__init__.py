"""Planning: from a spec to solved jobs, informed by estimates and measurements."""
