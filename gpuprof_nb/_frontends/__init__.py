"""The ways in: the magic, the dashboard and the command line."""
