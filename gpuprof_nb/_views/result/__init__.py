"""A finished recording as the views see it."""
