"""Batches of rows, their codec, and keeping them in memory or on disk."""
