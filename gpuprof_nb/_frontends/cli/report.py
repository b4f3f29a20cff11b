"""`gpuprof report`: a profile or a trace as text, or in another format."""

import argparse
from pathlib import Path

from gpuprof_nb._formats.replacing import PROFILE, check_replaceable, export_kind
from gpuprof_nb._formats.writing import expanded
from gpuprof_nb._frontends.cli.messages import errors_on_one_line, show


def report(arguments: argparse.Namespace) -> None:
    with errors_on_one_line(1):
        output = None if arguments.output is None else expanded(arguments.output)
        if arguments.table is not None and (output is None or output.suffix.lower() != ".csv"):
            raise ValueError("--table needs -o with a .csv file")
        if output is not None:
            is_profile = output.name.lower().endswith(PROFILE.endings)
            refuse_input(output, expanded(arguments.file))
            check_replaceable(output, PROFILE if is_profile else export_kind(output))

        from gpuprof_nb._api.profile import Profile
        from gpuprof_nb._api.readers import load_any

        profile = Profile(load_any(arguments.file))
        if output is None:
            show(repr(profile))
        elif is_profile:
            profile.save(output, sources=arguments.sources)
        else:
            table = "commands" if arguments.table is None else arguments.table
            profile.export(output, table, sources=arguments.sources)


def refuse_input(output: Path, source: Path) -> None:
    inputs = source.rglob("*") if source.is_dir() else [source]
    if output.exists() and any(file.exists() and file.samefile(output) for file in inputs):
        raise ValueError(f"writing {output} would overwrite the input; choose another name")
