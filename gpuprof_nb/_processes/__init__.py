"""Merging the records of several processes, and the ways in which they arrive."""
