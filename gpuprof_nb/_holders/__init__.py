"""What keeps device memory alive, by name. Nothing here runs the user's code or imports a library."""
