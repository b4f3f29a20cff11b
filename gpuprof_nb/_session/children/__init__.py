"""Recording the Python processes that the profiled work starts."""
