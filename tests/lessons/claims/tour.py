assert {"mandelbrot", "blur", "copy to device"} <= set(tour.summary()["name"])
assert launches.waits["line"].tolist() == [4]
assert {"launch-bound", "idle device"} & set(before.findings()["kind"])
assert (len(before.commands), len(after.commands)) == (9000, 1)
halved = gains.query("speedup == 0.5").set_index("target")["gain"]
assert halved["mandelbrot"] < halved["load"]
last = gp.last()

hinted("Rank by `wait_ns`", "waiting", lambda profile: profile.by_line()["line"].iloc[0])
hinted("not its index", "waiting", lambda profile: profile.by_line()["wait_ns"].idxmax())
hinted("you said 3", "waiting", lambda profile: 3)
assert gp.last() is last
