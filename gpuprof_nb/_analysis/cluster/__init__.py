"""Profiles of several processes: a cluster's workers, or a job's ranks."""
