"""Flags, intervals and the memory budget, mistyped at random. See fuzzing.py."""

import decimal
import random
from fractions import Fraction

import numpy as np
import pytest
from IPython.core.error import UsageError

import gpuprof_nb as gp
from gpuprof_nb._frontends.magic.flags import Flags, parse, parse_cell_line
from gpuprof_nb._model.units import LONGEST_INTERVAL_NS, NS_PER_UNIT, SHORTEST_INTERVAL_NS, parse_interval
from gpuprof_nb._store.spill import memory_budget
from tests.faults.fuzzing import SCALE, SEED

# No slash and no tilde, so that --save stays in the test's folder.
PIECES = [
    *" \t\n\r\x0b\x1c\x85\u00a0\u2028'\"\u201c\u201d\u2018\u2019\u2013\\,.#=%*?[]!{}()-+_e019",
    *"\0\x1b\udc80\ud800\u00b5\u0663\u00b2\u212a\u0130\u017f\ufb01\U0001f600",
    *("--", "%s", "[z-a]", "[[", "inf", "nan", "e99", "9" * 30, "x" * 300, "ms", "None", "__debug__"),
    *(" -o ", " -h ", " --save ", " --metrics ", " --backends ", " --interval ", " --quiet "),
]
LINES = [
    "-o p --interval 10 ms --metrics host.cpu, host.m* --no-live",
    "--backends=host,opencl --save 'my run.gpuprof' --quiet -- f(x)",
    "--interval=0.5s -o=result x = y - 1  # note",
    "--save a",
    "-o p",
]


@pytest.fixture
def chance():
    return random.Random(SEED)


def mistyped(text, chance):
    for _ in range(chance.randint(1, 3)):
        start = chance.randint(0, len(text))
        text = text[:start] + chance.choice([*PIECES, ""]) + text[start + chance.choice([0, 0, 1, 2, 8]) :]
    return text


def assert_one_printable_line(error, typed):
    assert len(str(error).splitlines()) == 1 and str(error).isprintable(), ascii(typed)


def test_a_line_starts_a_session_or_is_refused_in_one_line(chance, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rounds, refused = 1500 * SCALE, 0
    for _ in range(rounds):
        line = mistyped(chance.choice(LINES), chance)
        try:
            flags, statement = parse(line)
        except UsageError as error:
            assert_one_printable_line(error, line)
            refused += 1
            continue
        assert line.rstrip().endswith(statement), ascii(line)
        gp.Session(flags.interval, flags.metrics, flags.backends, flags.save)
        if flags.output is not None:
            exec(f"{flags.output} = 1", names := {})
            assert names[flags.output] == 1
    assert 0 < refused < rounds
    assert list(tmp_path.iterdir()) == []


def test_flags_mean_the_same_in_any_order_and_spelling(chance, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for _ in range(300 * SCALE):
        given = {
            "-o": "name",
            "--interval": chance.choice(["1ms", "2 s", "0.25"]),
            "--metrics": chance.choice(["host.cpu", "host.*,device"]),
            "--backends": "host",
            "--save": "".join(chance.choices("ab -=#,\\%\u00e9", k=chance.randint(0, 5))) + "x",
        }
        chosen = dict(chance.sample(list(given.items()), chance.randint(1, len(given))))
        words = [
            flag + chance.choice(["=", " ", " \t"]) + value.join(chance.choice(["''", '""', "\u201c\u201d"]))
            for flag, value in chosen.items()
        ]
        line = " ".join(words) + chance.choice(["", " ", "  # -o other"])
        fields = {"output" if flag == "-o" else flag[2:]: value for flag, value in chosen.items()}
        assert parse_cell_line(line) == Flags(**fields), line


@pytest.mark.parametrize("flag", ["-o", "-o=", "--interval=", "--metrics=", "--backends=", "--save="])
def test_two_dashes_are_no_value(flag):
    with pytest.raises(UsageError, match="expected one argument"):
        parse(f"{flag}--")


def test_the_users_decimal_context_changes_nothing(monkeypatch):
    monkeypatch.setenv("GPUPROF_MEMORY", "123MB")
    with decimal.localcontext(prec=1):
        assert (parse_interval("123ms"), memory_budget()) == (123 * 10**6, 123 * 10**6)


def number(chance):
    return f"{chance.randrange(10 ** chance.randint(1, 6))}.{chance.randrange(1000):03}"


def test_an_interval_is_exact_or_refused(chance):
    for _ in range(3000 * SCALE):
        amount, unit = number(chance), chance.choice(list(NS_PER_UNIT))
        typed = amount + chance.choice(["", " "]) + chance.choice([unit, unit.replace("s", "S")])
        exact = round(Fraction(amount) * NS_PER_UNIT[unit])
        if SHORTEST_INTERVAL_NS <= exact <= LONGEST_INTERVAL_NS:
            assert parse_interval(typed) == exact
        else:
            with pytest.raises(ValueError, match="out of range"):
                parse_interval(typed)
        typed = mistyped(typed, chance)
        try:
            assert SHORTEST_INTERVAL_NS <= parse_interval(typed) <= LONGEST_INTERVAL_NS
        except ValueError as error:
            assert_one_printable_line(error, typed)
            assert repr(typed) in str(error)


@pytest.mark.parametrize("kind", [float, np.float32, np.float64, Fraction])
def test_any_number_of_seconds_in_range_is_an_interval(chance, kind):
    for _ in range(300 * SCALE):
        seconds = 10 ** chance.uniform(-4.3, 3.5)
        assert parse_interval(kind(seconds)) == pytest.approx(seconds * 1e9, rel=1e-4)


def test_a_budget_is_exact_or_refused(chance, monkeypatch):
    units = {"B": 1, "kB": 10**3, "M": 10**6, "GB": 10**9, "tb": 10**12, "KiB": 2**10, "Gi": 2**30}
    for _ in range(3000 * SCALE):
        amount, unit = number(chance), chance.choice(list(units))
        monkeypatch.setenv("GPUPROF_MEMORY", typed := amount + chance.choice(["", " "]) + unit)
        assert memory_budget() == int(Fraction(amount) * units[unit])
        typed = mistyped(typed, chance).replace("\0", "").replace("\ud800", "")  # no environment holds these
        monkeypatch.setenv("GPUPROF_MEMORY", typed)
        try:
            assert memory_budget() >= 0
        except ValueError as error:
            assert_one_printable_line(error, typed)
            assert str(error).startswith("GPUPROF_MEMORY must be")
