"""Running scripts over the stand-ins, and helpers for those scripts."""

import ctypes
import os
import subprocess
import sys

from tests.helpers import assert_clean, eventually


def run_file(path, source, environment):
    path.write_text(source, "utf-8")
    done = subprocess.run(
        [sys.executable, path], cwd=path.parent, env=environment, capture_output=True, text=True, timeout=120
    )
    assert_clean(done)
    return done.stdout.strip()


def history():
    """What the stand-in for CUPTI has been through."""
    function = ctypes.CDLL("libcupti.so.13", os.RTLD_NOLOAD).stand_in_history
    function.restype = ctypes.c_char_p
    return function().decode().strip()


def settle_in(session, *metrics, count=2):
    """Wait for samples of each of these."""
    eventually(lambda: all((session.profile.samples["metric"] == name).sum() >= count for name in metrics))
