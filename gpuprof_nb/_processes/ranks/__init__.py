"""The files that a job's ranks saved."""
