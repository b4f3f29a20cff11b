"""Hardware counters, through rocprofiler-sdk's device counting service.

The SDK can be configured once in a process, and can lock the cards against other profilers until that process
ends. So the sampler starts a worker process for it, which lives only as long as some session counts.
"""
