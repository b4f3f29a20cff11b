steps = before.steps()
assert (len(steps), steps[["data_ns", "forward_ns", "backward_ns", "optimizer_ns"]].median().idxmax()) == (
    30,
    "data_ns",
)
assert before.findings()["kind"].iloc[0] == "waiting for the DataLoader"
gain = gains.set_index(["target", "speedup"])["gain"]
assert gain["data", 0.5] > gain["backward", 1]
compared = gp.compare(before, after)
assert compared.overall.set_index("measure").loc["elapsed per step", "ratio"] < 0.8
assert compared.phases.set_index("name")["change_ns"].idxmin() == "data"
assert layers["flops"].drop("").idxmax() == "second" and layers["calls"].max() < 30
assert device != "cpu" or layers["device_ns"].isna().all()

largest = held.iloc[0]
assert largest["holder"].startswith("Out[") and largest["holder"].endswith(".grad_fn")
assert largest["bytes"] > 50e6
assert [name for name in freed["holder"] if not name.startswith("(")] == ["model.parameters()"]
assert len(before.peak_memory())
