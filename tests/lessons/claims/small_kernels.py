assert costs[1_000] < 10 * costs[10] < costs[10_000_000]
assert (launches, use.busy_ns < use.span_ns / 2) == (4000, True)
overall = gp.compare(separate, fused).overall.set_index("measure")["ratio"]
assert (overall["launches"], overall["elapsed"] < 1) == (0.25, True)
assert np.allclose(result, expected, atol=1e-3)


def looping(body):
    kernel = lessons.build(ALL_STEPS.replace("// ... your loop here", body)).all_steps
    return lambda queue, x, v, steps: kernel(queue, x.shape, None, x.data, v.data, np.int32(steps))


def on_the_host(queue, x, v, steps):
    for _ in range(steps):
        step(queue, x.shape, None, x.data, v.data)


hinted("speed first", "fusion", looping("for (int s = 0; s < steps; s++) x += v * .01f, v -= x * .01f;"))
hinted("exactly `steps` times", "fusion", looping("v -= x * .01f, x += v * .01f;"))
hinted("took 300 launches", "fusion", on_the_host)
hinted("stay on the device", "fusion", lambda queue, x, v, steps: (on_the_host(queue, x, v, steps), x.get()))
