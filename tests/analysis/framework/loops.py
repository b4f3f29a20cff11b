"""Made-up training loops, in units of 1 ms."""

from tests.made_up import MS, MadeUp

AUTOGRAD = 2  # its thread


def ms(*values):
    return tuple(round(value * MS) for value in values)


def training(steps=6, sampled=(2,), warm_up_ms=0, device=True):
    """A step of 20 ms: data 2, forward 6, backward 8, optimizer 3 and other 1.

    Line 4 runs the model, whose body (line 11) launches a kernel of 2 ms and whose head (line 12) one of 1.
    Their backward kernels take twice that. Returns the maker and the time at which the loop ends.
    """
    made, now = MadeUp(), 0
    for step in range(steps):
        begun, now = now, now + warm_up_ms * (step == 0)

        def at(*times, now=now):
            return ms(*(now + time for time in times))

        phases = {"data": (*at(0, 2), 3), "forward": (*at(2, 8), 4), "backward": (*at(8, 16), 5)}
        ids = made.step(begun * MS, *at(20), **phases, optimizer=(*at(16, 19), 6))
        if step in sampled:
            _operators(made, at, ids)
        for name, start, length, line in _KERNELS if device else ():
            times = at(start + 0.1, start + 0.1 + length, start)
            stack = line and made.stack(("<module>", "cell.py", 4), ("forward", "cell.py", line))
            made.command(name, *times, line=line, stack=stack, thread=1 if line else AUTOGRAD)
        now += 20
    return made, now * MS


_KERNELS = [("gemm", 3, 2, 11), ("gemm", 6.5, 1, 12), ("gemm", 9, 2, None), ("gemm", 11.5, 4, None)]


def _operators(made, at, ids):
    model = made.span("module", "", *at(2, 8), ids["forward"], type="Net")
    for name, times, line, back in (("body", (2, 6), 11, (11, 15)), ("head", (6, 7.5), 12, (8.5, 10.5))):
        place = {"line": line, "stack": made.stack(("<module>", "cell.py", 4), ("forward", "cell.py", line))}
        module = made.span("module", name, *at(*times), model, type="Linear")
        linear = made.span("operator", "aten::linear", *at(*times), module, **place)
        inputs = {
            "shapes": f"[[{line}, 4], [4, 4]]",
            "dtypes": "float32, float32",
            "work": (1000 * line, 100),
        }
        product = made.span("operator", "aten::mm", *at(times[0] + 0.5, times[1]), linear, **inputs)
        node = made.span("operator", "MmBackward0", *at(*back), forward=product, thread=AUTOGRAD)
        made.span("operator", "aten::mm", *at(back[0] + 0.25, back[1]), node, thread=AUTOGRAD, **inputs)


def profile_of(**options):
    made, end = training(**options)
    return made.profile(end)
