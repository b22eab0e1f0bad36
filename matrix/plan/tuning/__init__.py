"""Which short trials to run to find a job's fastest layout. Nothing here runs or reads a job."""
