def top(column):
    return lambda profile: profile.by_line().nlargest(1, column)["line"].item()


RIGHT = [
    lambda profile: profile.by_line().set_index("line")["idle_ns"].idxmax(),
    lambda profile: int(profile.breakdown().query("kind == 'host'")["line"].iloc[0]),
    lambda profile: profile.findings().query("kind == 'idle device'")["line"].iloc[0],
]
WRONG = [
    ("launched the most work", lambda profile: profile.by_line()["line"].iloc[0]),
    ("Python waited for the device", top("wait_ns")),
    ("the device had work meanwhile", top("host_ns")),
    ("row's index", lambda profile: profile.by_line()["idle_ns"].idxmax()),
    ("how long the device waited", lambda profile: profile.by_line()["idle_ns"].max()),
    ("You said 4", lambda profile: 4),
    ("one line's number", lambda profile: profile.by_line().nlargest(1, "idle_ns")["line"]),
]
