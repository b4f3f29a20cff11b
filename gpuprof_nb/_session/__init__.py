"""A session's lifecycle: its threads, its processes and its back ends."""
