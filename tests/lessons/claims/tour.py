assert {"mandelbrot", "copy to device"} <= set(before.summary()["name"])
use = before.utilization().iloc[0]
assert use.idle_ns > use.busy_ns
first = before.findings().iloc[0]
assert (first["kind"], first["line"], starving_line(before)) == ("idle device", 4, 4)
assert gains["line"] > 0.5 > gains["kernel"]
compared = gp.compare(before, after)
assert compared.verdict == "faster"
assert compared.lines["line_before"].iloc[0] == 4
assert abs(compared.predictions["measured_gain"].iloc[0] - gains["line"]) < 0.25
assert len(np.unique(fast_frame)) > 20  # the last frame is a picture
