import errno
import os
from pathlib import Path

import pytest

from gpuprof_nb._formats.writing import atomically, check_writable


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.gpuprof"


def write(path):
    with atomically(path) as out:
        out.write(b"new")


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left")])
def test_a_failed_write_leaves_the_earlier_file_alone(path, failure):
    path.write_bytes(b"old")
    with pytest.raises(type(failure)) as caught, atomically(path) as out:
        out.write(b"half")
        raise failure
    assert (path.read_bytes(), list(path.parent.iterdir())) == (b"old", [path])
    assert str(caught.value) in ("", f"cannot write {path}: No space left")


def test_permissions_are_the_umasks_or_the_earlier_files(path):
    umask = os.umask(0o027)
    try:
        write(path)
    finally:
        os.umask(umask)
    assert path.stat().st_mode & 0o777 == 0o640
    path.chmod(0o604)
    write(path)
    assert path.stat().st_mode & 0o777 == 0o604


def test_links_are_followed_and_the_home_folder_is_expanded(path, monkeypatch):
    monkeypatch.setenv("HOME", str(path.parent))
    (link := path.with_name("link")).symlink_to(path.name)
    write(Path("~/link"))
    assert link.is_symlink() and path.read_bytes() == b"new"


@pytest.mark.parametrize("name", ["x" * 255, "~draft.csv"], ids=["longest", "tilde"])
def test_odd_names_can_be_written(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    check_writable(Path(name))
    assert not list(tmp_path.iterdir())
    write(Path(name))
    assert (tmp_path / name).read_bytes() == b"new"


@pytest.mark.parametrize("attempt", [check_writable, write])
def test_a_bad_path_is_explained(tmp_path, monkeypatch, attempt):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "locked").touch()
    monkeypatch.setattr(os, "access", lambda *_: False)  # permission bits do not stop root
    for name, kind, cause in [
        ("absent/a", FileNotFoundError, "there is no folder .*absent"),
        (".", IsADirectoryError, "it is a folder"),
        ("pipe", OSError, "it is not a regular file"),
        ("locked", PermissionError, "the file is read-only"),
        ("x" * 300, OSError, "File name too long"),
    ]:
        with pytest.raises(kind, match=f"cannot write .*: {cause}"):
            attempt(tmp_path / name)
    assert sorted(found.name for found in tmp_path.iterdir()) == ["locked", "pipe"]
