"""The transport for child processes."""
