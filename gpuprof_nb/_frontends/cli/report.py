"""`gpuprof report`: a profile or a trace as text, or in another format."""

import argparse
from pathlib import Path

from gpuprof_nb._formats.writing import check_writable, expanded
from gpuprof_nb._frontends.cli.messages import errors_on_one_line, show


def report(arguments: argparse.Namespace) -> None:
    with errors_on_one_line(1):
        output = None if arguments.output is None else expanded(arguments.output)
        if arguments.table is not None and (output is None or output.suffix.lower() != ".csv"):
            raise ValueError("--table needs -o with a .csv file")
        if output is not None:
            check_output(output, expanded(arguments.file))

        from gpuprof_nb._api.profile import Profile
        from gpuprof_nb._api.readers import load_any
        from gpuprof_nb._formats import file

        profile = Profile(load_any(arguments.file))
        if output is None:
            show(repr(profile))
        elif output.name.lower().endswith(file.SUFFIX):
            file.save(profile._recording, output)
        elif arguments.table is None:
            profile.export(output)
        else:
            profile.export(output, table=arguments.table)


def check_output(output: Path, source: Path) -> None:
    check_writable(output)
    inputs = source.rglob("*") if source.is_dir() else [source]
    if output.exists() and any(file.exists() and file.samefile(output) for file in inputs):
        raise ValueError(f"writing {output} would overwrite the input; choose another name")
