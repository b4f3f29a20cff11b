"""The names that users call."""
