"""Progress points, regions and counters: what the user's own code reports."""
