def lengths(tasks):
    return (tasks["end_ns"] - tasks["start_ns"]).groupby(tasks["worker"])


RIGHT = [
    lambda tasks: lengths(tasks).median().idxmax(),
    lambda tasks: max(lengths(tasks), key=lambda group: group[1].iloc[1:].mean())[0],
]
WRONG = [
    ("most time in all", lambda tasks: lengths(tasks).sum().idxmax()),
    ("by the mean", lambda tasks: lengths(tasks).mean().idxmax()),
    ("longest single task", lambda tasks: lengths(tasks).max().idxmax()),
    ("the fastest worker", lambda tasks: lengths(tasks).median().idxmin()),
    ("fewest tasks", lambda tasks: tasks["worker"].value_counts().idxmin()),
    ("most tasks", lambda tasks: tasks["worker"].value_counts().idxmax()),
    ("not its time", lambda tasks: lengths(tasks).median().max()),
    ("Those of worker `1` took 30 ms", lambda tasks: "2"),
]
