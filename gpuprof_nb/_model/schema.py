"""Every recorded table and column, declared once.

The store, batches, the journal, the file, selection and the merge all read these declarations.
"""

from collections.abc import Container
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property

import numpy as np


class Role(Enum):
    """What a column means, which tells generic code what to do with it."""

    VALUE = auto()  # a count, a size or a duration: the same in any process and at any time
    TIME = auto()  # an instant, which moves with the clock's origin
    ID = auto()  # of a row, among the `ids` that the column names
    # Each process has its own numbers or labels for these.
    THREAD = auto()
    QUEUE = auto()
    DEVICE = auto()
    # Text that may name a folder, which a file for others leaves out. With a `line`, a file is a place.
    FILE = auto()
    LABEL = auto()
    SENTENCE = auto()
    # In the store, positions in one of the catalog's lists.
    SITE = auto()
    POINT = auto()
    SERIES = auto()
    COUNTER = auto()
    STACK = auto()  # once it is finished, an id in `stacks`


class Via(Enum):
    """How a column's values get from their producer to the finished table."""

    ROW = auto()  # in the store's rows
    SITE = auto()  # in the field of `Site` that has the column's name
    ASSEMBLY = auto()  # they are worked out from other rows


class Cut(Enum):
    """What selecting a range of time does to a table."""

    NOTHING = auto()
    INSTANTS = auto()  # it keeps the rows whose `when` is in the range
    CLIPPED = auto()  # it keeps the part of each span that is in the range
    WHOLE = auto()  # it keeps each span that overlaps the range, so that durations stay true


CALLS = "calls"  # commands and waits share one sequence of ids
_CODE_TYPES = {Role.SITE: np.int32, Role.POINT: np.int32, Role.SERIES: np.uint16, Role.COUNTER: np.uint16}


@dataclass(frozen=True)
class Column:
    dtype: str  # in pandas, where a capital allows NA, and `object` is a launch size
    role: Role = Role.VALUE
    via: Via = Via.ROW
    ids: str | None = None  # for an id: whose it is
    is_key: bool = False  # the id is this row's own, and other columns refer to it
    is_public: bool = True

    @property
    def stored_type(self) -> type:
        return _CODE_TYPES.get(self.role) or np.dtype(self.dtype.lower()).type


@dataclass(frozen=True)
class Table:
    columns: dict[str, Column]
    when: str | None = None  # the column that says when a row began
    is_in_time_order: bool = False  # once it is finished
    cut: Cut = Cut.NOTHING
    lost_as: str | None = None  # the key of `dropped` that counts its lost rows
    has_worker: bool = True  # in a profile of several processes, as a last column
    is_public: bool = True  # otherwise only the store has it
    leading: tuple[str, ...] = ()  # a producer gives these first, and the others as they are declared

    def having(self, role: Role, among: Container[str]) -> list[str]:
        """Its columns with that role, among those of some stored rows or of a finished table."""
        return [name for name, column in self.columns.items() if column.role is role and name in among]

    def with_ids(self, ids: str, among: Container[str]) -> list[str]:
        return [name for name in self.having(Role.ID, among) if self.columns[name].ids == ids]

    @cached_property
    def public(self) -> dict[str, Column]:
        return {name: column for name, column in self.columns.items() if column.is_public}

    @cached_property
    def stored(self) -> dict[str, Column]:
        names = [name for name, column in self.columns.items() if column.via is Via.ROW]
        return {name: self.columns[name] for name in (*self.leading, *names)}


def key(ids: str) -> Column:
    return Column("int64", Role.ID, ids=ids, is_key=True)


def reference(ids: str, dtype: str = "int64") -> Column:
    return Column(dtype, Role.ID, ids=ids)


def in_site(dtype: str, role: Role = Role.VALUE, ids: str | None = None) -> Column:
    return Column(dtype, role, Via.SITE, ids)


def assembled(**columns: Column) -> dict[str, Column]:
    return {name: replace(column, via=Via.ASSEMBLY) for name, column in columns.items()}


TIME, TIME_OR_NA = Column("int64", Role.TIME), Column("Int64", Role.TIME)
NUMBER, VALUE = Column("Int64"), Column("float64")
THREAD, POINT = Column("Int64", Role.THREAD), Column("category", Role.POINT)
SITE, SERIES = (Column("int64", role, is_public=False) for role in (Role.SITE, Role.SERIES))
CALLER = {"thread": in_site("Int64", Role.THREAD)}
PLACE = {"file": in_site("category", Role.FILE), "line": in_site("Int64")}
STACK = {"stack": in_site("Int32", Role.STACK)}
SPAN = {"start_ns": TIME, "end_ns": TIME}
# The fields of `Site` that no table shows.
_ONLY_IN_SITE = {"regions_of": in_site("Int64", Role.THREAD)}

# No stored row ever changes, so a command's times come in `timings`, and a region is an arrival and a
# departure. Rows are sent in this order, so that none comes before one that it refers to.
TABLES: dict[str, Table] = {
    "commands": Table(
        {
            "id": key(CALLS),
            "site": SITE,
            "name": in_site("category", Role.LABEL),
            "kind": in_site("category"),
            "backend": in_site("category"),
            "device": in_site("category", Role.DEVICE),
            "queue": in_site("Int64", Role.QUEUE),
            **CALLER,
            "region": reference("regions", "Int64"),
            "enqueued_ns": TIME_OR_NA,
            **assembled(start_ns=TIME_OR_NA, end_ns=TIME_OR_NA, duration_ns=NUMBER),
            "bytes": NUMBER,
            "global_size": in_site("object"),
            "local_size": in_site("object"),
            **PLACE,
            **STACK,
            **dict.fromkeys(("registers", "shared_bytes"), in_site("Int32")),
            "architecture": in_site("category"),
            "multiprocessors": in_site("Int32"),
        },
        when="enqueued_ns",
        cut=Cut.WHOLE,
        lost_as="commands",
        leading=("id", "site", "enqueued_ns", "bytes"),
    ),
    "timings": Table({"id": reference(CALLS), "start_ns": TIME_OR_NA, "end_ns": TIME_OR_NA}, is_public=False),
    "waits": Table(
        {"id": key(CALLS), "site": SITE, **CALLER, **SPAN, **PLACE, **STACK},
        when="start_ns",
        cut=Cut.CLIPPED,
        lost_as="waits",
    ),
    "dependencies": Table({"id": reference(CALLS), "after": reference(CALLS)}),
    # Hardware counters that were read for one command each, rather than sampled in time.
    "command_counters": Table({"id": reference(CALLS), "metric": POINT, "value": VALUE}),
    # Each launch call that took long: the first command that it enqueued, its name, and when it returned.
    "slow_launches": Table({"id": reference(CALLS), "call": POINT, "returned_ns": TIME}),
    "compilations": Table(
        {"site": SITE, **CALLER, **SPAN, **PLACE, **STACK}, when="start_ns", cut=Cut.CLIPPED
    ),
    # When a vendor's tracing library held up one of the user's threads.
    "overheads": Table({"thread": THREAD, **SPAN}, when="start_ns", cut=Cut.CLIPPED),
    # Each change in live buffer bytes, at the line that first used the buffer. A release is negative.
    # PyTorch's rows have a `kind`, and are net changes from peak to peak. Their thread tells the process.
    "allocations": Table(
        {
            "site": SITE,
            "time_ns": TIME,
            "device": in_site("category", Role.DEVICE),
            "bytes": Column("int64"),
            **PLACE,
            **STACK,
            **CALLER,
            "kind": in_site("category"),
        },
        when="time_ns",
        cut=Cut.INSTANTS,
        has_worker=False,
    ),
    # A tree of frames, as `Frame` describes them. An id is its row's position, and above its parent's.
    "stacks": Table(
        assembled(
            id=key("stacks"),
            parent=Column("Int64", Role.STACK),
            function=Column("category", Role.LABEL),
            file=Column("category", Role.FILE),
            line=NUMBER,
            is_users=Column("bool"),
            call=Column("category"),
        ),
        has_worker=False,
    ),
    # Each Python thread's stack at each tick.
    "host_samples": Table(
        {"time_ns": TIME, "thread": THREAD, "stack": Column("int64", Role.STACK)},
        when="time_ns",
        is_in_time_order=True,
        cut=Cut.INSTANTS,
    ),
    # A framework's steps, phases, modules and operators. Its `id` is any number that no other span has.
    # `parent` and `forward` may name a span that was not kept.
    "spans": Table(
        {
            "id": key("spans"),
            "site": SITE,
            "parent": reference("spans", "Int64"),
            "kind": in_site("category"),
            "name": in_site("category", Role.LABEL),
            "type": in_site("category", Role.LABEL),
            **CALLER,
            **SPAN,
            "forward": reference("spans", "Int64"),
            "shapes": in_site("category"),
            "dtypes": in_site("category"),
            "flops": NUMBER,
            "bytes": NUMBER,
            **PLACE,
            **STACK,
        },
        when="start_ns",
        is_in_time_order=True,
        cut=Cut.WHOLE,
    ),
    # The same for each worker of a DataLoader, while it made a batch.
    "loader_samples": Table(
        {"time_ns": TIME, "stack": Column("int64", Role.STACK)},
        when="time_ns",
        is_in_time_order=True,
        cut=Cut.INSTANTS,
        has_worker=False,
    ),
    # A counter's value from that time on.
    "levels": Table({"time_ns": TIME, "series": SERIES, "value": VALUE}, is_public=False),
    "samples": Table(
        {
            "time_ns": TIME,
            "series": SERIES,
            **assembled(device=Column("category", Role.DEVICE), metric=Column("category", Role.LABEL)),
            "value": VALUE,
        },
        when="time_ns",
        is_in_time_order=True,
        cut=Cut.INSTANTS,
        lost_as="samples",
    ),
    "metrics": Table(
        assembled(
            device=Column("string", Role.DEVICE),
            metric=Column("string", Role.LABEL),
            unit=Column("string"),
            description=Column("string", Role.LABEL),
            resolution_ns=NUMBER,
            available=Column("bool"),
            reason=Column("string", Role.SENTENCE),
        )
    ),
    "marks": Table(
        {"time_ns": TIME, "name": POINT, "thread": THREAD, "count": Column("int64")},
        when="time_ns",
        is_in_time_order=True,
        cut=Cut.INSTANTS,
    ),
    "arrivals": Table(
        {
            "time_ns": TIME,
            "name": POINT,
            "thread": THREAD,
            "region": key("regions"),
            "parent": reference("regions", "Int64"),
            "flops": Column("Float64"),
            "bytes": NUMBER,
        },
        when="time_ns",
        is_public=False,
    ),
    "departures": Table({"time_ns": TIME, "region": reference("regions")}, when="time_ns", is_public=False),
    "regions": Table(
        assembled(
            id=key("regions"),
            parent=reference("regions", "Int64"),
            name=POINT,
            thread=THREAD,
            start_ns=TIME,
            end_ns=TIME_OR_NA,
            flops=Column("Float64"),
            bytes=NUMBER,
        ),
        when="start_ns",
        is_in_time_order=True,
    ),
    # The values that were given to `gp.counter`.
    "counters": Table(
        {"time_ns": TIME, "series": Column("int64", Role.COUNTER), "value": VALUE},
        when="time_ns",
        lost_as="samples",
        is_public=False,
    ),
    "cells": Table(assembled(execution_count=NUMBER, **SPAN), when="start_ns", has_worker=False),
    # The processes, in the order of the `worker` columns' categories. Empty for a profile of one.
    "workers": Table(
        assembled(
            worker=Column("string"),
            host=Column("string"),
            threads=NUMBER,
            **SPAN,
            clock_uncertainty_ns=NUMBER,
        ),
        has_worker=False,
    ),
    # A task's region has a row for its own key, and one for each of its inputs'. A key is a digest.
    "task_keys": Table(
        {"region": reference("regions"), "key": Column("int64"), "is_input": Column("uint8")}, is_public=False
    ),
    # The regions that are tasks: a row for each task that one took an input from, or else one with NA.
    "tasks": Table(assembled(id=reference("regions"), after=reference("regions", "Int64")), has_worker=False),
}

# The tables of a recording, and of its file.
RECORDED = {name: table for name, table in TABLES.items() if table.is_public}
OF_WORKERS = tuple(name for name, table in RECORDED.items() if table.has_worker)
PLACED = tuple(name for name, table in RECORDED.items() if "site" in table.columns)
# The tables of a store, of a batch and of a journal.
LAYOUT: dict[str, dict[str, type]] = {
    name: {field: column.stored_type for field, column in table.stored.items()}
    for name, table in TABLES.items()
    if table.stored
}
SITE_FIELDS = _ONLY_IN_SITE | {
    name: column
    for table in TABLES.values()
    for name, column in table.columns.items()
    if column.via is Via.SITE
}
