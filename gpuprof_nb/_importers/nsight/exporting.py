"""A `.nsys-rep` file, which only nsys itself can read."""

import shlex
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT, Popen, TimeoutExpired

from gpuprof_nb._importers.nsight.common import EXPORT
from gpuprof_nb._importers.progress import progress
from gpuprof_nb._importers.text import Fault


def _run(command: list[str], database: Path) -> tuple[int, str]:
    """An export can take minutes, so a bar shows how much it has written."""
    with (
        Popen(command, stdin=DEVNULL, stdout=PIPE, stderr=STDOUT, text=True, errors="replace") as process,
        progress(0) as reach,
    ):
        try:
            while True:
                with suppress(TimeoutExpired):
                    printed, _ = process.communicate(timeout=0.2)
                    return process.returncode, printed
                reach(sum(path.stat().st_size for path in database.parent.glob(database.name)))
        finally:
            process.kill()


@contextmanager
def exported(report: Path) -> Iterator[Path]:
    """Its database, in a temporary folder."""
    cure = f"run `{EXPORT} {shlex.quote(str(report))}`"
    if (nsys := shutil.which("nsys")) is None:
        beside = report.with_suffix(".sqlite")
        raise Fault(
            "this is an Nsight Systems report, and nsys is not on the PATH to export it; "
            f"{cure} where nsys is installed, and load the .sqlite file that it writes"
            + f", or {beside.name} if that is of this run"
            * beside.exists()
        )
    with tempfile.TemporaryDirectory() as folder:
        database = Path(folder, "export.sqlite")
        command = [nsys, *EXPORT.split()[1:], "--output", str(database), str(report.absolute())]
        try:
            status, printed = _run(command, database)
        except OSError as error:
            raise Fault(f"{nsys} cannot be run ({error.strerror}); {cure} elsewhere") from None
        if status or not database.exists():
            said = " ".join(printed.split())[-300:]
            raise Fault(
                f"nsys could not export this Nsight Systems report ({said or 'it gave no reason'}); "
                f"{cure} with an nsys that is at least as new as the report"
            )
        yield database
