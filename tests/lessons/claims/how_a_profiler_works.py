assert 0 < peaks(slow) <= 20 < peaks(fast) <= 41
assert bounds["at least"].max() - bounds["at most"].min() < 10_000
assert (len(flood.commands), sum(flood.dropped.values())) == (30_000, 0)
assert ring["peak"] < ring["consumed"] < len(flood.commands)
assert pool["size"] < pool["released"]
assert overhead.loc["one 30 ms kernel", 0.25] < overhead.loc["1,000 empty kernels", 0.75]
