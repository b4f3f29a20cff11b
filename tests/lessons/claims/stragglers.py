workers = lockstep.by_worker().set_index("worker").drop("notebook")
assert list(workers["commands"]) == [STEPS] * 3
assert workers["busy_ns"].idxmax() == "2"
[finding] = lockstep.findings().query("kind == 'straggler'").itertuples()
assert finding.evidence.startswith("On worker 2, the task fit ")
assert "its device is slower" in finding.advice
assert "kernel(queue" in lockstep.by_line()["code"][0]
assert gains["fit"] > gains["combine"]
shares = shared.by_worker().set_index("worker")["commands"].drop("notebook")
assert (shares.sum(), shares.idxmin()) == (STEPS * PIECES, "2")
totals = [run.by_worker().set_index("worker")["busy_ns"] for run in (lockstep, shared)]
assert totals[1]["2"] / totals[1]["0"] < totals[0]["2"] / totals[0]["0"]
assert slowest(shared.regions.query("name == 'fit'")) in shares.index
