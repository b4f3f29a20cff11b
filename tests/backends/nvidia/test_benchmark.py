"""`gp.benchmark` over the stand-ins for NVIDIA's libraries."""

import json

MS = 1_000_000


def test_it_waits_for_every_context_and_tells_throttling(profiled):
    ran = profiled(
        """
        import json
        other, cuda = Cuda(1), Cuda(0)
        def elsewhere():
            cuda.call("cuCtxSetCurrent", other.context)
            other.spin(50 * MS)
            cuda.call("cuCtxSetCurrent", cuda.context)
        table = gp.benchmark({"here": lambda: cuda.spin(25 * MS), "elsewhere": elsewhere}, budget=2)
        assert cuda.make("cuCtxGetCurrent").value == cuda.context.value
        print(json.dumps([table["elapsed_ns"].tolist(), table["device_ns"].tolist(), table.notes]))
        gp.Session(metrics="none").start().stop()
        """,
        boards=2,
        reasons=32,
    )
    elapsed, device, notes = json.loads(ran.printed)
    assert (elapsed[0] >= 25 * MS, elapsed[1] >= 50 * MS, device) == (True, True, [25 * MS, 50 * MS])
    assert [note[:44] for note in sorted(notes) if "Clocks" in note] == [
        f"Clocks throttled. nvidia:{n} was slowed by hea" for n in (0, 1)
    ]
