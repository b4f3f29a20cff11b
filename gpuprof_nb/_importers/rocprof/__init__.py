"""The output of rocprofv3, and of the releases before it."""
