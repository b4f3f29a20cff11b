assert 0 < peaks(slow) <= 20 < peaks(fast) <= 41
assert bounds["at least"].max() - bounds["at most"].min() < 10_000
assert (len(flood.commands), sum(flood.dropped.values())) == (30_000, 0)
assert ring["peak"] < ring["consumed"] < len(flood.commands)
assert pool["size"] < pool["released"]
assert overhead.loc["one 30 ms kernel", 0.25] < overhead.loc["1,000 empty kernels", 0.75]

hinted("outside your range", "clocks", lambda b, s, a: ((s - a).max(), (s - b).min()))
hinted("which one says the most", "clocks", lambda b, s, a: ((b - s).min(), (a - s).max()))
hinted("which one says the most", "clocks", lambda b, s, a: ((b - s).mean(), (a - s).mean()))
hinted("narrower than", "clocks", lambda b, s, a: ((b - s).max() + 1, (a - s).min()))
hinted("two numbers", "clocks", lambda b, s, a: (b - s, a - s))
