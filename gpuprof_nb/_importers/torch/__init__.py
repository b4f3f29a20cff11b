"""The Chrome traces that torch.profiler writes through Kineto."""
