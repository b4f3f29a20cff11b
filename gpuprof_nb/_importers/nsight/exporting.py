"""A `.nsys-rep` file, which only nsys itself can read."""

import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpuprof_nb._importers.nsight.common import EXPORT
from gpuprof_nb._importers.text import Fault


@contextmanager
def exported(report: Path) -> Iterator[Path]:
    """Its database, in a temporary folder."""
    cure = f"run `{EXPORT} {shlex.quote(str(report))}`"
    if (nsys := shutil.which("nsys")) is None:
        raise Fault(
            "this is an Nsight Systems report, and nsys is not on the PATH to export it; "
            f"{cure} where nsys is installed, and load the .sqlite file that it writes"
        )
    with tempfile.TemporaryDirectory() as folder:
        database = Path(folder, "export.sqlite")
        command = [nsys, *EXPORT.split()[1:], "--output", str(database), str(report.absolute())]
        try:
            done = subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
            )
        except OSError as error:
            raise Fault(f"{nsys} cannot be run ({error.strerror}); {cure} elsewhere") from None
        if done.returncode or not database.exists():
            said = " ".join((done.stderr.strip() or done.stdout).split())[-300:]
            raise Fault(
                f"nsys could not export this Nsight Systems report ({said or 'it gave no reason'}); "
                f"{cure} with an nsys that is at least as new as the report"
            )
        yield database
