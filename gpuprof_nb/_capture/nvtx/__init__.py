"""NVTX: other libraries' ranges as our regions, and our regions as another tool's ranges."""
