def kernels(table):
    return table[table["kind"] == "kernel"]


def one_by_one(profile):
    return max(profile.summary()["name"], key=lambda name: profile.what_if(name, 0.5)["gain"].item())


RIGHT = [lambda profile: kernels(profile.what_if(speedups=0.5))["target"].iloc[0], one_by_one]
WRONG = [
    ("takes the most time", lambda profile: kernels(profile.summary())["name"].iloc[0]),
    ("no time at all", lambda profile: kernels(profile.what_if()).nlargest(1, "gain")["target"].item()),
    ("least `gain`", lambda p: kernels(p.what_if(speedups=0.5)).sort_values("gain")["target"].iloc[0]),
    ("whose `kind` is `kernel`", lambda profile: profile.what_if(speedups=0.5)["target"].iloc[0]),
    ("in the column `target`", lambda profile: kernels(profile.what_if(speedups=0.5))["gain"].idxmax()),
    ("you chose `resize`, which would gain 2%", lambda profile: "resize"),
]
