"""The view of a running session, and its channel to the browser."""
