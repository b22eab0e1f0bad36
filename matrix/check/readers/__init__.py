"""One reader for each format, from a file to plain descriptions of its jobs."""
