def best_bracket(before, stamp, after):
    best = (after - before).argmin()
    return before[best] - stamp[best], after[best] - stamp[best]


def by_loop(before, stamp, after):
    lowest, highest = -float("inf"), float("inf")
    for early, moment, late in zip(before, stamp, after, strict=True):
        lowest, highest = max(lowest, early - moment), min(highest, late - moment)
    return [lowest, highest]


RIGHT = [lambda b, s, a: ((b - s).max(), (a - s).min()), by_loop]
WRONG = [
    ("sign is wrong", lambda b, s, a: ((s - a).max(), (s - b).min())),
    ("wrong way round", lambda b, s, a: ((a - s).min(), (b - s).max())),
    ("widest range", lambda b, s, a: ((b - s).min(), (a - s).max())),
    ("An average", lambda b, s, a: ((b - s).mean(), (a - s).mean())),
    ("best single bracket", best_bracket),
    ("upper end should be the least", lambda b, s, a: ((b - s).max(), (a - s).max())),
    ("two numbers", lambda b, s, a: (b - s, a - s)),
]
