assert before.summary()["name"].iloc[0] == "render"
assert predicted.loc["encode", 0.5] > 0.04
assert predicted.loc["render", 0.5] < predicted.loc["encode", 0.5]
assert predicted.loc["load", 1] - predicted.loc["load", 0.75] < predicted.loc["load", 0.25]
assert measured["encode"] > measured["render"]
assert np.allclose(little["their product"], little["in flight, counted"], rtol=0.01)
growth = little.loc["four clients"] / little.loc["one client"]
assert growth["latency in ms"] > growth["requests a second"]
# The Progress tab shows `progress()`, which must have the text's figures and nothing else.
assert crowd.progress()[["name", "departure"]].values.tolist() == [["request", 60]]
assert little["in flight, counted"]["one client"] <= 1 < 2 < little["in flight, counted"]["four clients"] <= 4
