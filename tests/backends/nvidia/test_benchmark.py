"""`gp.benchmark` over the stand-ins for NVIDIA's libraries."""

import json

import pytest

MS = 1_000_000


@pytest.mark.alone
def test_it_waits_for_every_context_and_tells_throttling(profiled):
    ran = profiled(
        """
        import json
        other, cuda = Cuda(1), Cuda(0)
        def elsewhere():
            cuda.call("cuCtxSetCurrent", other.context)
            other.spin(160 * MS)
            cuda.call("cuCtxSetCurrent", cuda.context)
        table = gp.benchmark({"here": lambda: cuda.spin(80 * MS), "elsewhere": elsewhere}, budget=6)
        assert cuda.make("cuCtxGetCurrent").value == cuda.context.value
        print(json.dumps([table["elapsed_ns"].tolist(), table["device_ns"].tolist(), table.notes]))
        gp.Session(metrics="none").start().stop()
        """,
        boards=2,
        reasons=32,
    )
    elapsed, device, notes = json.loads(ran.printed)
    assert (elapsed[0] >= 80 * MS, elapsed[1] >= 160 * MS, device) == (True, True, [80 * MS, 160 * MS])
    assert [note[:44] for note in sorted(notes) if "Clocks" in note] == [
        f"Clocks throttled. nvidia:{n} was slowed by hea" for n in (0, 1)
    ]
