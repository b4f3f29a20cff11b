RIGHT = [lambda n: (2 * n * n, 4 * (n * n + 2 * n)), lambda n: [n * (2.0 * n - 1), 4 * n**2 + 8 * n]]
WRONG = [
    ("each is a flop", lambda n: (n * n, 4 * (n * n + 2 * n))),
    ("flops are off", lambda n: (2 * n**3, 4 * (n * n + 2 * n))),
    ("flops first", lambda n: (4 * (n * n + 2 * n), 2 * n * n)),
    ("counts floats", lambda n: (2 * n * n, n * n + 2 * n)),
    ("8 bytes for a float", lambda n: (2 * n * n, 8 * (n * n + 2 * n))),
    ("moves each one once", lambda n: (2 * n * n, 8 * n * n + 4 * n)),
    ("all three arrays", lambda n: (2 * n * n, 4 * n * n + 4 * n)),
]
