import shutil
import subprocess
import sys
from pathlib import Path

import gpuprof_nb
from gpuprof_nb._model.migrations import FORMAT_VERSION, added_since
from gpuprof_nb._model.records import Site
from gpuprof_nb._model.schema import SITE_FIELDS, TABLES

ROOT = Path(__file__).parents[2]
PROBES = """
    "probes": Table(
        {"site": SITE, "time_ns": TIME, **CALLER, "command": reference(CALLS), "value": VALUE, **PLACE},
        when="time_ns",
        is_in_time_order=True,
        cut=Cut.INSTANTS,
    ),
"""
MIGRATION = f"""
    {FORMAT_VERSION + 1}: Migration(added=("probes", "commands.priority", "commands.retries")),"""
# In each file, what goes before which text. `priority` travels in the site, and `retries` in the row.
EDITS = [
    ("schema.py", PROBES, '    "levels": Table('),
    ("schema.py", '"priority": in_site("Int64"), "retries": NUMBER,', '"global_size": in_site('),
    ("records.py", "\n    priority: int | None = None", "\n\n\ndef read_site("),
    ("migrations.py", MIGRATION, "\n}\nFORMAT_VERSION"),
]


def test_a_table_or_a_column_needs_only_its_declaration_its_producer_and_a_migration(tmp_path):
    copy = shutil.copytree(Path(gpuprof_nb.__file__).parent, tmp_path / "gpuprof_nb")
    for name, added, before in EDITS:
        text = (path := copy / "_model" / name).read_text(encoding="utf-8")
        assert text.count(before) == 1
        path.write_text(text.replace(before, added + before), encoding="utf-8")
    start = f"import sys; sys.path[:0] = {[str(tmp_path), str(ROOT)]!r}; import tests.model.extended"
    done = subprocess.run([sys.executable, "-c", start, tmp_path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_each_field_of_a_site_is_declared():
    assert set(SITE_FIELDS) == set(Site._fields)


def test_migrations_name_what_is_declared():
    columns = {f"{name}.{column}" for name, table in TABLES.items() for column in table.columns}
    assert added_since(1) <= {*TABLES, *columns}
