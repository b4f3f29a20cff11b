"""What a running session has recorded so far, kept beside the file that it will be saved to."""
