import pytest

import gpuprof_nb as gp
from gpuprof_nb._formats.journal.writer import Journal
from gpuprof_nb._model.records import Site
from gpuprof_nb._model.run import Run
from tests.made_up import MS, MadeUp

RAW, ESCAPED = "caf\udce9", "caf\\udce9"


@pytest.mark.parametrize("sources", [False, True])
def test_a_name_that_is_not_utf_8_is_escaped_in_a_journal_and_in_every_export(tmp_path, sources):
    made = MadeUp()
    made.command(RAW, 0, MS, device=RAW)
    made.batch.compilations.add(made.catalog.sites.code(Site(1, f"{RAW}.py", 1)), MS, 2 * MS)
    made.batch.device_names[RAW], made.batch.notes = RAW, [RAW]
    journal = Journal(tmp_path / "run.gpuprof", sources, {}, None)
    journal.open(made.snapshot(5 * MS), Run(MS, 5 * MS, [], {}, {}))
    journal.close()
    for profile in (made.profile(5 * MS), gp.load(journal.path)):
        assert profile.commands["name"][0] == profile.notes[-1] == ESCAPED
        assert profile._recording.device_names == {ESCAPED: ESCAPED}
        assert f"{ESCAPED}.py" in set(profile.by_line()["file"])
        assert (
            ESCAPED.encode() in repr(profile).encode() and ESCAPED.encode() in profile._repr_html_().encode()
        )
        for suffix in ("json", "speedscope.json", "csv", "html", "coz"):
            profile.export(path := tmp_path / f"out.{suffix}", sources=sources)
            assert "caf" in path.read_text(encoding="utf-8") or suffix == "html"
