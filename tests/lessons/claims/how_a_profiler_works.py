for name, peaks in (("every 5 ms", 40), ("every 100 ms", 4)):
    watts = waves.samples["value"][waves.samples["metric"] == name].to_numpy()
    assert (np.diff((watts > 150).astype(int)) == 1).sum() == peaks
    assert np.ptp(watts) > 0.8 * watts.max()  # a plot's axis starts at 0
assert bounds["at least"].max() - bounds["at most"].min() < 10_000
assert (len(flood.commands), sum(flood.dropped.values())) == (30_000, 0)
assert ring["peak"] < ring["consumed"] < len(flood.commands)
assert pool["size"] < pool["released"]
assert overhead.loc["one 30 ms kernel", 0.25] < overhead.loc["1,000 empty kernels", 0.75]
