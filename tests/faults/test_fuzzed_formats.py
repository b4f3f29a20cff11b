"""Databases, XPlane files and CSV reports, damaged at random: each is refused by name, or works."""

import copy
import random

import pytest

from tests.faults.fuzzing import SCALE, SEED
from tests.faults.test_fuzzed_imports import damaged, outcome
from tests.importers import written_reports as reports
from tests.importers.written_databases import rocpd_tables, small_export, write_database
from tests.importers.written_xplanes import jax_run

ROUNDS = 30 * SCALE
VALUES = [None, None, 0, 1, -1, -2, 59, 2**31, 2**32 - 1, 2**61, -(2**61), 2**63 - 1, 0.5, "", "x", b"\xff"]


def fuzz(folder, write):
    """A failure leaves its file in the folder."""
    chance, path, outcomes = random.Random(SEED), folder / "damaged", set()
    for round_ in range(ROUNDS):
        path.unlink(missing_ok=True)
        write(path, chance)
        outcomes.add(outcome(path, folder, round_))
    assert outcomes == {"loaded", "refused"}


def with_wrong_bytes(data, chance, count):
    data = bytearray(data)
    for position in chance.sample([at for at, byte in enumerate(data) if byte], count):
        data[position] = chance.choice([0, 1, 127, 128, 255, data[position] ^ 1, chance.randrange(256)])
    return data


@pytest.mark.parametrize("original", [small_export().tables, rocpd_tables()], ids=["nsys", "rocpd"])
def test_a_damaged_database(tmp_path, original):
    def write(path, chance):
        tables = copy.deepcopy(original)
        for _ in range(chance.randint(1, 4)):
            rows = tables[name := chance.choice(list(tables))]
            row = chance.choice(rows)
            if (action := chance.random()) < 0.75:
                row[chance.choice(list(row))] = chance.choice(VALUES)
            elif action < 0.85:
                rows.append(dict(row))
            elif action < 0.95 and len(row) > 1:
                del row[chance.choice(list(row))]
            else:
                del tables[name]
        write_database(path, tables)
        if chance.random() < 0.2:
            path.write_bytes(with_wrong_bytes(path.read_bytes(), chance, 3))

    fuzz(tmp_path, write)


def test_a_damaged_xplane(tmp_path):
    data = jax_run(tmp_path / "whole").read_bytes()
    fuzz(
        tmp_path, lambda path, chance: path.write_bytes(with_wrong_bytes(data, chance, chance.randint(1, 3)))
    )


def test_a_damaged_report(tmp_path):
    names = ("DETAILS", "RAW", "GPU_TRACE", "API_TRACE", "RANGES", "LAUNCHES", "RESULTS")
    fuzz(
        tmp_path,
        lambda path, chance: path.write_bytes(damaged(getattr(reports, chance.choice(names)), chance)),
    )
