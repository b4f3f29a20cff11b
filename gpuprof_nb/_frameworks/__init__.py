"""What is known of machine-learning frameworks."""
