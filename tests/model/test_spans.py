"""The `spans` table on its way through stores, files, journals and the merge."""

from dataclasses import replace

import pandas as pd

import gpuprof_nb as gp
from gpuprof_nb._analysis.selection import between
from gpuprof_nb._formats.journal.writer import Journal
from gpuprof_nb._model.run import Run
from gpuprof_nb._model.tables import rows_of
from tests.made_up import MS, MadeUp

SHOWN = ["kind", "name", "type", "shapes", "flops", "line"]
ROWS = [
    ("step", "train", None, None, None, None),
    ("phase", "forward", None, None, None, 3),
    ("module", "head", "Linear", None, None, None),
    ("operator", "aten::mm", None, "[[2, 3], [3, 4]]", 48, 3),
    ("operator", "MmBackward0", None, None, None, None),
]


def one_step():
    made = MadeUp()
    made.span("step", "train", -MS, MS)  # of an earlier session
    ids = made.step(MS, 9 * MS, forward=(2 * MS, 5 * MS, 3))
    head = made.span("module", "head", 3 * MS, 5 * MS, ids["forward"], type="Linear")
    product = made.span(
        "operator", "aten::mm", 4 * MS, 5 * MS, head, work=(48, 104), line=3, shapes="[[2, 3], [3, 4]]"
    )
    made.span("operator", "MmBackward0", 6 * MS, 7 * MS, forward=product, thread=2)
    return made


def check(spans):
    assert rows_of(spans[SHOWN]) == ROWS
    ids = spans["id"].tolist()
    assert rows_of(spans[["parent", "forward"]]) == [
        (None, None),
        *((n, None) for n in ids[:3]),
        (None, ids[3]),
    ]


def test_files_and_journals_keep_spans(tmp_path):
    made = one_step()
    snapshot, profile = made.snapshot(10 * MS), made.profile(10 * MS)
    check(profile.spans)
    profile.save(tmp_path / "run.gpuprof")
    journal = Journal(tmp_path / "crashed.gpuprof", False, {}, None)
    journal.open(snapshot, Run(10 * MS, 10 * MS, [], {}, {}))
    journal.close()
    for path in (tmp_path / "run.gpuprof", journal.path):
        pd.testing.assert_frame_equal(gp.load(path).spans, profile.spans)


def test_a_range_of_time_keeps_whole_spans():
    spans = between(one_step().profile(10 * MS)._recording, 6 * MS, 8 * MS).spans
    assert rows_of(spans[["name", "start_ns"]]) == [("train", MS), ("MmBackward0", 6 * MS)]


def test_each_rank_keeps_its_own_spans(tmp_path):
    recording = one_step().profile(10 * MS)._recording
    for rank in range(2):
        about = {"rank": rank, "world_size": 2, "origin_ns": 0, "machine": "one"}
        gp.Profile(replace(recording, about=about)).save(tmp_path / f"{rank}.gpuprof")
    spans = gp.load(tmp_path).spans
    assert spans["id"].is_unique and spans["thread"].nunique() == 4
    for rank in range(2):
        check(spans[spans["worker"] == f"rank {rank}"])
