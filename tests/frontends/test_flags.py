import pytest
from hypothesis import given
from hypothesis import strategies as st
from IPython.core.error import UsageError

from gpuprof_nb._frontends.magic.flags import Flags, parse, parse_cell_line
from gpuprof_nb._model.metrics import select_metrics
from gpuprof_nb._model.units import format_duration, parse_interval
from gpuprof_nb._session.registry import known_metrics


@pytest.mark.parametrize(
    "typed",
    [
        "100us",
        "100\u00b5s",
        "100\u03bcs",
        "100 us",
        "'100 us'",
        "\u201c100 us\u201d",
        "0.1MS",
        ".0001",
        "1e-4",
        "100\u00a0us",
    ],
)
@pytest.mark.parametrize("joiner", [" ", "=", "\t "])
def test_intervals_as_people_type_them(typed, joiner):
    flags = parse_cell_line(f"--interval{joiner}{typed} --quiet")
    assert (parse_interval(flags.interval), flags.quiet) == (100_000, True)


@pytest.mark.parametrize(
    "typed",
    [
        "host.cpu,host.memory",
        "host.cpu, host.memory",
        "host.memory , HOST.CPU,",
        "'host.cpu host.memory'",
        "*.cpu,host.m*",
    ],
)
def test_lists_as_people_type_them(typed):
    flags = parse_cell_line(f"--metrics {typed} -o p  # a comment")
    assert [metric.name for metric in select_metrics(flags.metrics, known_metrics())] == [
        "host.cpu",
        "host.memory",
    ]
    assert flags.output == "p"


@pytest.mark.parametrize(
    ("line", "flags", "statement"),
    [
        ("f('a  -o b',  \"it's\")", Flags(), "f('a  -o b',  \"it's\")"),
        ("-o p --no-live x = y -1", Flags(output="p", no_live=True), "x = y -1"),
        ("--interval 1ms s = 3", Flags(interval="1ms"), "s = 3"),
        ("--quiet -- -x", Flags(quiet=True), "-x"),
        ("x" * 10_000, Flags(), "x" * 10_000),
    ],
    ids=range(5),
)
def test_the_statement_is_left_as_typed(line, flags, statement):
    assert parse(line) == (flags, statement)


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("--intervall 1ms", "unknown flag '--intervall'; usage: %%gpuprof [-o NAME]"),
        ("\u2014quiet", "unknown flag"),
        ("--interval", "--interval: expected one argument"),
        ("-o --quiet", "-o: expected one argument"),
        ("--interval -5ms", "cannot read the interval '-5ms'"),
        ("--interval 1,5ms", "cannot read the interval '1,5ms'"),
        ("--interval 10 minutes", "unexpected 'minutes'"),
        ("--interval 1ns", "out of range"),
        (
            "--metrics gpu",
            "unknown metric 'gpu'; sets: default, all, device, host, memory, none, hardware",
        ),
        ("--metrics host device", "separate names with commas"),
        ("--backends cuda", "unknown back end 'cuda'"),
        ("-o 1st", "needs a variable name"),
        ("-o class", "needs a variable name"),
        ("--quiet=yes", "--quiet"),
        ("--metrics " + "a," * 100_000, "longer than 4096"),
    ],
    ids=range(15),
)
def test_a_bad_flag_is_one_line_that_names_the_cause(line, said):
    with pytest.raises(UsageError) as raised:
        parse_cell_line(line)
    assert said in str(raised.value)
    assert "\n" not in str(raised.value)


pieces = st.sampled_from(
    ["-o", "--interval", "--metrics", "--", "-", "=", " ", "'", '"', ",", "#", "1", "ms", "%", "*", "["]
)


@given(st.lists(pieces | st.text(max_size=3), max_size=10).map("".join))
def test_any_line_parses_or_is_a_usage_error(line):
    try:
        _, statement = parse(line)
    except UsageError as error:
        assert len(str(error).split("\n")) == 1
    else:
        assert line.rstrip().endswith(statement)


@given(st.integers(50_000, 3600 * 10**9))
def test_a_printed_duration_reads_back(nanoseconds):
    assert parse_interval(format_duration(nanoseconds)) == pytest.approx(nanoseconds, rel=0.005)
