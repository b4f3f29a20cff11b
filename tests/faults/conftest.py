import pytest

from tests.faults.leftovers import leftovers
from tests.faults.work import Work, build


@pytest.fixture(scope="package")
def built(any_opencl):
    return build()


@pytest.fixture
def work(built):
    """Whatever the fault, the user's result is right and nothing of ours is left."""
    work = Work(built)
    yield work
    assert leftovers() == {}
    assert work.is_right()
