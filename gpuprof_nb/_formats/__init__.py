"""Files: our own, what we export, and what other profilers write."""
