"""Text, HTML and pictures that need no kernel."""
