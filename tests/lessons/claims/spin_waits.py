from gpuprof_nb._analysis.replay.questions import Replay


def series(profile, metric, kernel):
    """The samples taken well inside that kernel."""
    _, row = list(profile.commands.query("kind == 'kernel'").iterrows())[kernel]
    samples = profile.samples[profile.samples["metric"] == metric]
    return samples.loc[samples["time_ns"].between(row["start_ns"] + 11e6, row["end_ns"]), "value"].tolist()


assert worked == spin.Counts(finished=4000, waits=0, spins=0, yields=0, stalls=0)
assert (stuck.finished, stuck.yields) == (0, 0) and 1 <= stuck.stalls <= units
assert min(series(both, "device.busy", 0) + series(both, "device.busy", 1)) > 99.9
assert both.progress()["delta"].tolist() == [4000]
if not lessons.on_gpu():
    assert set(series(both, "tasks.rate", 1)) == {0}
    assert len(set(series(both, "spin.spins", 1))) > 1

assert crowded.finished == 0 and 1 <= crowded.stalls < tasks - 1

for n, counts in {half: cured, **by_cadence}.items():
    assert (counts.finished, counts.stalls) == (units + 1, 0)
    assert counts.yields >= 1 and counts.spins >= n

assert (looped.finished, looped.yields, looped.stalls) == (1, 1, 1)
assert data.tolist() == [21, 21, 42, 0]
assert looping.timeseries()["spin.stalls"].max() > 0

for profile in (both, yielding, looping):
    assert Replay(profile._recording).best().target.name == "workers"
