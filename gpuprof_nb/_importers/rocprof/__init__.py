"""rocprofv3's output."""
