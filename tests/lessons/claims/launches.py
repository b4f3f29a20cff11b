lines = four.by_line().set_index("line")
assert lines.loc[3, "device_ns"] > 10 * lines.loc[4, "device_ns"]
assert (lines.loc[3, "waits"], lines["wait_ns"].idxmax()) == (0, 4)
assert four.commands["enqueued_ns"].max() < four.commands["end_ns"].iloc[1]
assert took_ms["build"] + took_ms["first launch"] > 3 * min(took_ms["second launch"], took_ms["third launch"])

depth = four.samples.query("metric == 'device.queue_depth'")["value"]
assert round(depth.max()) == 5 > depth.iloc[-1]

assert in_a_row[1] > 1.1 * in_a_row[0]
assert 0.7 < interleaved["ratio"].iloc[1] < 1.4
half = shortcut.iloc[1]
assert half["ratio"] < 0.9 and not half["same_result"]
