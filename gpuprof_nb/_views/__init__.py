"""Ways to look at a profile. Views only read."""
