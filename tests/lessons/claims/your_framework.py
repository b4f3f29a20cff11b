assert (with_opencl.commands["kind"] == "kernel").sum() == 2000
loaded = trace.commands.query("kind == 'kernel'")
assert len(loaded) == 2000
assert torch or loaded["duration_ns"].tolist() == kernels["duration_ns"].tolist()
assert all(len(table) for table in (trace.summary(), trace.findings(), trace.what_if()))

hinted("only the rows", "short_kernels", lambda p, limit: (p.commands["duration_ns"] < limit).mean())
hinted("not a count", "short_kernels", lambda p, limit: (p.commands["duration_ns"] < limit).sum())
