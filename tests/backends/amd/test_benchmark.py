"""`gp.benchmark` over the stand-in for HIP."""

import json

MS = 1_000_000


def test_it_waits_for_every_device(traced):
    ran = traced(
        """
        import json
        def elsewhere():
            hip.hipSetDevice(1), launch("k", 20 * MS), hip.hipSetDevice(0)
        table = gp.benchmark({"here": lambda: launch("k", 10 * MS), "elsewhere": elsewhere}, budget=0.2)
        assert ok(hip.hipGetDevice()) == 0
        print(json.dumps([table["elapsed_ns"].tolist(), table["device_ns"].tolist()]))
        session().start().stop()
        """,
        devices=2,
    )
    for figures in json.loads(ran.printed):
        assert (figures[0] >= 9.9 * MS, figures[1] >= 19.9 * MS) == (True, True)
