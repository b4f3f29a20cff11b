ASK = "spin_store(&data[1], data[0]);"
ANSWER = "spin_store(&data[2], 2 * data[1]);"
KEEP = "spin_store(&data[3], data[2]);"
ASKED, ANSWERED = (f"SPIN_UNTIL(me, spin_load(&data[{place}]));" for place in (1, 2))


def cut(*parts):
    return "\n".join(f"if (task == {task}) {{ {part} }}" for task, part in enumerate(parts))


RIGHT = [
    cut(ASK, ASKED + ANSWER, ANSWERED + KEEP),
    """uint seen = data[0];  // for the first ...
    if (task) SPIN_UNTIL(me, seen = spin_load(data + task));
    spin_store(data + task + 1, task == 1 ? seen + seen : seen);""",
]
WRONG = [
    ("as text", None),
    ("Replace each", cut(ASK, "...")),
    ("for ever", cut(ASK, "while (!data[1]);" + ANSWER, ANSWERED + KEEP)),
    ("Line 2 of its source: use of undeclared identifier 'nonsense'", cut(ASK, "nonsense;")),
    ("Task 1 stalled", cut(ASK, ANSWERED + KEEP, ASKED + ANSWER)),
    ("but are [1234, 2468, 0]", cut(ASK, ASKED + ANSWER, ANSWERED)),
    ("one of the three stores", cut(ASK + ANSWER + KEEP)),
    ("before the question is there", cut(ASK, ANSWER, ANSWERED + KEEP)),
    ("before the answer is there", cut(ASK, ASKED + ANSWER, ASKED + KEEP)),
    ("reads the question before it has waited", cut(ASK, ANSWER + ASKED, ANSWERED + KEEP)),
    ("reads the answer before it has waited", cut(ASK, ASKED + ANSWER, KEEP + ANSWERED)),
    ("Write the question with `spin_store`", cut("data[1] = data[0];", ASKED + ANSWER, ANSWERED + KEEP)),
    ("wait for it with `spin_load`", cut(ASK, ASKED + ANSWER, "SPIN_UNTIL(me, data[2]);" + KEEP)),
    ("written twice", cut(ASK, ASKED + "data[2] = data[1];" + ANSWER, ANSWERED + KEEP)),
]
