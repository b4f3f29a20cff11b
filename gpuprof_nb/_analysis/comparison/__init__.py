"""Two recordings, before and after a change."""
