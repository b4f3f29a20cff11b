lines = four.by_line().set_index("line")
assert lines.loc[3, "device_ns"] > 10 * lines.loc[4, "device_ns"]
assert (lines.loc[3, "waits"], lines["wait_ns"].idxmax()) == (0, 4)
assert four.commands["enqueued_ns"].max() < four.commands["end_ns"].iloc[1]
assert took_ms["build"] + took_ms["first launch"] > 3 * min(took_ms["second launch"], took_ms["third launch"])


def timer(before, inside, after=""):
    def seconds(launch, queue):
        steps = {"L": launch, "F": queue.finish}
        [steps[step]() for step in before]
        began = time.perf_counter()
        [steps[step]() for step in inside]
        ended = time.perf_counter()
        [steps[step]() for step in after]
        return ended - began

    return seconds


hinted("Return the number", "timing", lambda launch, queue: None)
hinted("Call `launch()`", "timing", timer("", "F"))
hinted("Wait with", "timing", timer("LF", "L"))
hinted("first launch is slow", "timing", timer("", "LF"))
hinted("first launch is slow", "timing", timer("", "LFLF"))
hinted("warm-up may still", "timing", timer("L", "LF"))
hinted("less than the kernel took", "timing", timer("LF", "", "LF"))
hinted("ZeroDivisionError", "timing", lambda launch, queue: 1 / 0)
