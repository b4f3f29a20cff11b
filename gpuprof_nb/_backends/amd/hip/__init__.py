"""Tracing the HIP calls that are made through hip-python."""
