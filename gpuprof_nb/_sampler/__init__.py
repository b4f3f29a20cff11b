"""The process that polls counters, out of reach of the user's GIL."""
