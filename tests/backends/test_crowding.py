import pytest

from gpuprof_nb._backends.host.crowding import Turns, crowded_share

START = Turns({"main": (500, 70)}, 1000)


@pytest.mark.parametrize(
    ("threads", "others_ns", "share"),
    [
        ({"main": (900, 670)}, 5000, 0.6),
        ({"main": (900, 670), "new": (400, 600)}, 5000, 0.6),  # side by side, they lose the same time
        ({"main": (540, 130)}, 5000, 0.06),  # it mostly slept
        ({"main": (900, 670), "new": (400, 600)}, 1000, 0),  # they waited for each other
        ({}, 5000, None),
    ],
)
def test_the_time_that_other_processes_took(threads, others_ns, share):
    assert crowded_share(START, Turns(threads, others_ns), 1000) == share
