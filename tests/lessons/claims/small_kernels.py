assert costs[1_000] < 10 * costs[10] < costs[10_000_000]
assert (launches, use.busy_ns < use.span_ns / 2) == (4000, True)
overall = gp.compare(separate, fused).overall.set_index("measure")["ratio"]
assert (overall["launches"], overall["elapsed"] < 1) == (0.25, True)
assert np.allclose(result, expected, atol=1e-3)
assert {"launch-bound", "idle device"} & set(separate.findings()["kind"])
