"""Files of each format version. Beside each is a `.json` of all that the code which wrote it read from it."""

import json
from pathlib import Path

import numpy as np
import pytest

import gpuprof_nb as gp
from gpuprof_nb._model.migrations import FORMAT_VERSION
from gpuprof_nb._model.tables import rows_of

DATA = Path(__file__).with_name("data")
FILES = [
    *("version1.gpuprof", "version1-every-table.gpuprof", "version1.journal"),
    *("version2.gpuprof", "version2.journal"),
    *("version3.gpuprof", "version3-children.gpuprof", "version3.journal"),
]


def as_json(value):
    return json.loads(json.dumps(value, default=np.generic.item))


def assert_holds(recording, expected):
    """Later formats may add tables, columns and keys, but lose none."""
    for field, wanted in expected.items():
        found = getattr(recording, field)
        if hasattr(found, "columns"):
            found = {column: [row[0] for row in rows_of(found[[column]])] for column in wanted}
        elif field in ("stats", "about"):
            # `partial` was True, and now says what is missing.
            found = {key: bool(found[key]) if wanted[key] is True else found[key] for key in wanted}
        elif field == "sources":
            found = {file: (source.label, source.text) for file, source in found.items()}
        assert as_json(found) == wanted, field


def test_the_current_version_has_its_files():
    assert {f"version{FORMAT_VERSION}.{kind}" for kind in ("gpuprof", "journal")} <= set(FILES)


@pytest.mark.parametrize("name", FILES)
def test_it_opens_whole(name):
    assert_holds(gp.load(DATA / name)._recording, json.loads((DATA / f"{name}.json").read_text()))


@pytest.mark.parametrize("name", FILES)
def test_every_analysis_takes_it(name):
    profile = gp.load(DATA / name)
    assert profile.summary()["calls"].sum() == len(profile.commands)
    assert profile.by_line()["waits"].sum() == len(profile.waits)
    assert len(profile.what_if())
    assert profile.commands["name"].iloc[0] in profile._repr_html_()
