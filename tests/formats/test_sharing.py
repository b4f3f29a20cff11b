"""What files carry by default. Secrets are planted, and every byte of every output is searched for them."""

import ast
import base64
import binascii
import getpass
import gzip
import io
import json
import os
import re
import tokenize
import zipfile
from contextlib import suppress
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpuprof_nb as gp
from gpuprof_nb._formats import file
from gpuprof_nb._formats.eliding import elided, excerpt
from gpuprof_nb._formats.journal import sharing as journal_sharing
from gpuprof_nb._formats.paths import shared_file, without_folders
from gpuprof_nb._formats.sharing import shareable
from gpuprof_nb._model.records import Site, Source
from gpuprof_nb._processes.ranks.sources import joined_sources
from gpuprof_nb._views.result.source import listings
from tests.formats.example import command, full, recording
from tests.kernel import running_kernel

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("""run("S", 'S', b"S", Rb'S\\'S', 4)  # S""", 'run("…", "…", b"…", Rb"…", 4)'),
        ('run("a # S", x) # "S', 'run("…", x)'),
        ('run(f"S{x!r:>{w}}S{{", y)', 'run(f"…", y)'),
        ('run(f"{d["S"]} {f"{"S"}"}", y)', 'run(f"…", y)'),  # from Python 3.12
        ('run(f"{\n x # S"\n}S", t"{"S"}")', 'run(f"…"\n"…"\n"…", t"…")'),
        ("""run(f"{x:#x} {y:'>4} \\N{DASH} S", z)""", 'run(f"…", z)'),
        ('run(rf"\\{d["S"]}", z)', 'run(rf"…", z)'),
        ('p = build("""S\nS " S\nS""").go()', 'p = build("…"\n"…"\n"…").go()'),
        ('run("S\\\nS", x)', 'run("…"\n"…", x)'),
        ('x if"{"else y', 'x if"…"else y'),
        ('run("S\nnext(1)', 'run("…"\nnext(1)'),
        ('run("""S\nS', 'run("…"\n"…"'),
        ("!login S it's \\\n S\nrun(1)", "! …\n…\nrun(1)"),
        ('  out = !echo """ S\nrun("S")', '  out = ! …\nrun("…")'),
        ("%run job.py --token S", "%run …"),
        ("a, b = %env S=S", "a, b = %env …"),
        ('%%gpuprof --save S\n%time run("S")', '%%gpuprof …\n%time run("…")'),
        ("x = (a\n  % b\n  != c)", "x = (a\n  % b\n  != c)"),
        ('f"{' * 2000 + "S", 'f"…"'),
    ],
    ids=lambda text: ascii(text[:30]),
)
def test_strings_comments_and_shell_words_are_elided(code, expected):
    assert "\n".join(elided(code)) == expected


@pytest.mark.parametrize("module", [tokenize, ast, zipfile, gzip, json.decoder])
def test_the_names_that_stay_are_those_that_python_sees(module):
    text = Path(module.__file__).read_text()
    expected, depth = [set() for _ in text.split("\n")], 0
    for token in tokenize.generate_tokens(io.StringIO(text).readline):
        kind = tokenize.tok_name[token.type]
        depth += kind.endswith("STRING_START") - kind.endswith("STRING_END")
        if kind == "NAME" and not depth:
            expected[token.start[0] - 1].add(token.string)
    words = [
        set(re.findall(r"\b[^\W\d]\w*", re.sub(r'\b[bfrBFR]{1,2}"', '"', line))) for line in elided(text)
    ]
    assert words == expected


@given(st.lists(st.sampled_from([*"\"'\\\n{}()#!%=: f", '"""', "'''"]), max_size=30).map("".join))
def test_any_text_keeps_its_count_of_lines(text):
    assert len(elided(text)) == text.count("\n") + 1


def test_paths_lose_their_folders_and_files_stay_distinct(monkeypatch):
    monkeypatch.setenv("HOME", "/nfs/Ann Lee")
    monkeypatch.setattr(getpass, "getuser", lambda: "ann")
    files = ["/nfs/Ann Lee/a/util.py", "/scratch/b/util.py", "../c/util.py", "C:\\d\\util.py", "ann/util.py"]
    shared = [shared_file(one) for one in files]
    assert len(set(shared)) == len(files)
    assert all(re.fullmatch(r"[0-9a-f]{8}/util\.py", one) and shared_file(one) == one for one in shared)
    said = (
        "No '/nfs/Ann Lee/my work/x.so' in /nfs/Ann Lee, /tmp/of-ann or /mnt/w/y.log; 3 GB/s and/or /dev/kfd."
    )
    assert without_folders(said) == "No '…/x.so' in ~, …/of-user or …/y.log; 3 GB/s and/or /dev/kfd."


def layers(data):
    """The bytes, and all that is packed or encoded in them."""
    yield data
    if data.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            for name in archive.namelist():
                yield from layers(archive.read(name))
    elif data.startswith(b"PAR1"):
        yield repr(pq.read_table(io.BytesIO(data)).to_pydict()).encode()
    elif data.startswith(b"\x1f\x8b"):
        yield from layers(gzip.decompress(data))
    else:
        for packed in re.findall(rb"(?:H4sI|PHN2Z)[A-Za-z0-9+/]+=*", data):  # gzip, or SVG
            with suppress(binascii.Error):
                yield from layers(base64.b64decode(packed))


def secrets_in(data):
    return {found.decode() for layer in layers(data) for found in re.findall(rb"hush[a-z]+", layer)}


def test_nothing_planted_in_a_recording_is_in_its_file(tmp_path):
    home, name = "/home/hushuser", "/home/hushuser/hushproject/job.py"
    planted = recording(
        commands=[command(0, 1, 2, file=name, line=2, name=f"lambda at {home}/k.cu")],
        regions=[{"id": 0, "name": f"load {home}/a.npy", "start_ns": 0}],
        metrics=[{"metric": "m", "available": False, "reason": "No /mnt/hushreason/lib.so."}],
        allocations=[{"time_ns": 1, "bytes": 8, "file": name, "line": 3}],
        sources={name: Source("job.py", "hushname = 1\nrun('hushkey')  # hushcomment\nkeep()\n")},
        notes=[f"It failed (OSError: '{home}/hush note/hushnote/x')."],
        stats={"spill": {"folder": "/scratch/hushstats/spill"}},
        about={"versions": {"lib": "/opt/hushabout/lib.so"}},
    )
    file.save(shareable(planted, sources=False), tmp_path / "bare")
    file.save(shareable(planted, sources=True), tmp_path / "whole")
    assert secrets_in((tmp_path / "bare").read_bytes()) == set()
    assert len(secrets_in((tmp_path / "whole").read_bytes())) == 9
    bare = file.load(tmp_path / "bare")
    assert bare.sources == {shared_file(name): Source("job.py", '\nrun("…")\nkeep()', is_excerpt=True)}
    assert gp.Profile(bare).by_line()["code"].tolist() == ['run("…")']
    assert shareable(bare, sources=False).sources == bare.sources
    assert file.load(tmp_path / "whole").sources == planted.sources


def test_the_source_tab_leaves_out_the_gaps_and_says_why():
    commands = [command(n, 1, 2, file="job.py", line=n) for n in (2, 5, 6)]
    whole = recording(commands=commands, sources={"job.py": Source("job.py", "a\nb\nc\nd\ne\n")})
    listing = listings(shareable(whole, sources=False), has_commands=True)
    assert [row[:2] for row in listing["files"][0]["rows"]] == [(2, "b"), (5, "e"), (6, "")]
    assert ["sources=True" in listing["remarks"][0], "not known" in listing["remarks"][1]] == [True, True]
    assert listings(whole.with_tables(commands=whole.commands[:2]), has_commands=True)["remarks"] == []


def test_the_figures_and_their_types_are_untouched():
    before = full()
    after = shareable(before, sources=False)
    for name in ("commands", "waits", "samples", "metrics", "regions", "allocations"):
        assert getattr(after, name).equals(getattr(before, name))


def test_ranks_that_ran_different_lines_keep_them_all():
    def rank(text, *lines):
        commands = [command(n, 1, 2, file="/a/job.py", line=n) for n in lines]
        own = recording(commands=commands, sources={"/a/job.py": Source("job.py", text)})
        return shareable(own, sources=False)

    ranks = [rank("a()\nb()\nc()\n", 1, 3), rank("a()\nb()\nedited()\n", 2, 3)]
    assert list(joined_sources(ranks).values()) == [Source("job.py", "a()\nb()", is_excerpt=True)]


def test_a_journal_gains_each_lines_text_and_does_not_grow_with_the_square(monkeypatch):
    count, line = 1000, f"launch({'argument, ' * 8})"
    source = Source("job.py", f"{line}\n" * count)
    monkeypatch.setattr(journal_sharing, "source_of", lambda *_: source)
    sharing, texts = journal_sharing.Sharing(sources=False), []
    for n in range(1, count + 1):
        facts = sharing.facts({"state": {}, "sites": [(n, Site(1, "job.py", n))]}, None, n == count)
        texts += [one.text for one in facts["sources"].values()]
    assert texts[:2] == [line, f"{line}\n{line}"]
    assert texts[-1] == excerpt(source, range(count + 1)).text
    assert sum(map(len, texts)) < len(source.text) * count // 20


MODULE = """from tests.processes.work import _device
import numpy as np
API_KEY = "hushmodule"
queue, buffer, grind = _device()
def run():
    hushneighbour = 1
    grind(queue, (1,), None, buffer, np.uint32(len("hushinline"))).wait()  # hushcomment
"""
CELL = """%%gpuprof --save {name}.gpuprof {option}
token = "hushcell"
with gp.region(f"load {{os.path.expanduser('~')}}/data"):
    job.run()
job.grind(job.queue, (1,), None, job.buffer, job.np.uint32(len(f"hushtyped{{token}}"))).wait()
while len(gp.load("{name}.gpuprof.journal").waits) < 2:
    time.sleep(0.05)
shutil.copy("{name}.gpuprof.journal", "{name}.copy");
"""
EXPORTS = """
for ending in ("again", "html", "json", "json.gz", "speedscope.json", "coz",
               "by_line.csv", "commands.csv", "findings.csv"):
    profile, path = gp.last(), "{name}." + ending
    if ending == "again":
        profile.save(path, {keyword})
    else:
        profile.export(path, *ending.split(".")[:-1] * ending.endswith("csv"), {keyword})
"""


def test_from_a_notebook_to_every_kind_of_file(tmp_path, any_opencl):
    folder = tmp_path / "hushuser" / "hushproject"
    folder.mkdir(parents=True)
    (folder / "job.py").write_text(MODULE)
    environment = os.environ | {"PYTHONPATH": str(ROOT), "HOME": str(folder.parent), "TOKEN": "hushvariable"}
    with running_kernel(tmp_path, environment) as kernel:
        kernel.run(f"%load_ext gpuprof_nb\n%cd {folder}\nimport job, os, shutil, time, gpuprof_nb as gp")
        for name, option, keyword in (("bare", "", ""), ("whole", "--sources", "sources=True")):
            reply = kernel.run(CELL.format(name=name, option=option)).raise_on_error()
            kernel.run(EXPORTS.format(name=name, keyword=keyword)).raise_on_error()
        assert "hushtyped" in kernel.value("' '.join(gp.last().by_line().code)")
    found = {path.name: secrets_in(path.read_bytes()) for path in folder.glob("[bw]*.*")}
    assert [secrets for name, secrets in found.items() if name.startswith("bare")] == [set()] * 11
    for name in ("whole.gpuprof", "whole.copy", "whole.again", "whole.html"):
        assert {"hushmodule", "hushcell", "hushcomment"} <= found[name]
    assert not any("hushvariable" in secrets for secrets in found.values())
    for name in ("bare.gpuprof", "bare.copy"):
        assert sorted(gp.load(folder / name).by_line().query("launches > 0")["code"]) == [
            'grind(queue, (1,), None, buffer, np.uint32(len("…"))).wait()',
            'job.grind(job.queue, (1,), None, job.buffer, job.np.uint32(len(f"…"))).wait()',
        ]
    # What a notebook saves of a result: its outputs, and its widgets' state. The region's name is shown.
    states = [one["data"].get("state") for one in reply.of_type("comm_open", "comm_msg")]
    assert secrets_in(json.dumps([reply.displays, states]).encode()) <= {"hushuser"}
