"""A recording as a graph of what had to follow what, and how much sooner each part would come.

Each node keeps its recorded lag after its latest predecessor. Its *advance*, the time by which it comes
sooner, is then the least over its edges of the source's advance and the edge's slack, plus what the node
itself saves. With nothing saved every advance is 0, so the recording comes back exactly.

Nodes are commands' ends, and the host steps that follow more than the step before: a wait's end, a thread's
first step, a hand-off. The steps between those are sums along a thread, which NumPy does at once. A
collective that several ranks met in has a node too, for the moment at which the last of them came.
"""

from typing import NamedTuple

import numpy as np

from gpuprof_nb._analysis.collectives.meetings import collectives_of
from gpuprof_nb._analysis.host import HostSamples
from gpuprof_nb._analysis.intervals import ranges
from gpuprof_nb._analysis.launches import slow_launches
from gpuprof_nb._analysis.lookup import rows_by_id
from gpuprof_nb._analysis.replay.arcs import Arcs, joined
from gpuprof_nb._analysis.replay.contraction import Edges
from gpuprof_nb._analysis.replay.device import Devices
from gpuprof_nb._analysis.replay.handoffs import predecessors
from gpuprof_nb._analysis.replay.ordering import ranks
from gpuprof_nb._analysis.replay.steps import NO_STEP
from gpuprof_nb._analysis.replay.threads import host_side
from gpuprof_nb._model.tables import Recording, plain

_BEGIN = 0  # the first node; then come the commands, the host's nodes, the meetings and the profile's end


class Work(NamedTuple):
    """Nanoseconds: for each timed command, and for the stretch of host time that each step ends."""

    commands: np.ndarray
    steps: np.ndarray


class Outcome(NamedTuple):
    """Advances, and the cost of each edge that gave them."""

    nodes: np.ndarray
    steps: np.ndarray
    costs: np.ndarray


class Outlasting(NamedTuple):
    """Waits that lasted past all that they asked for."""

    node: np.ndarray
    start: np.ndarray  # a step
    asked: np.ndarray  # the last command that each asked for
    until: np.ndarray  # the one that ended it


class Graph:
    def __init__(self, recording: Recording, samples: HostSamples) -> None:
        commands = recording.commands
        self.collectives, self.slow = collectives_of(recording), slow_launches(recording)
        steps, self.links, self.pacing = host_side(recording, samples, self.collectives, self.slow)
        self.steps, links, self.resting = steps, self.links, samples.resting()
        self.timed_rows = np.flatnonzero(commands["start_ns"].notna() & commands["end_ns"].notna())
        self.timed = commands.iloc[self.timed_rows] if len(self.timed_rows) < len(commands) else commands
        self.starts, self.ends = plain(self.timed["start_ns"]), plain(self.timed["end_ns"])
        self._of_commands = slice(1, 1 + len(self.timed))

        before = predecessors(steps)
        wait_starts, wait_ends = steps.spans("wait")
        before[wait_ends] = wait_starts
        is_node = steps.is_first.copy()
        is_node[wait_ends] = is_node[links.handed] = is_node[links.woken] = True
        is_node[steps.spans("collective")[1]] = is_node[steps.of.get("sleep end", [])] = True
        self._node_steps = np.flatnonzero(is_node)
        self._anchor = np.cumsum(is_node) - 1  # for each step, the latest of `_node_steps`
        self._node_of_step = self._anchor + self._of_commands.stop
        self._of_steps = slice(self._of_commands.stop, self._of_commands.stop + len(self._node_steps))
        times = np.concatenate([steps.time.min(keepdims=True), self.starts, steps.time[is_node]])
        found = self.collectives
        met = np.empty(0, np.int64) if found is None else (found.start - found.skew)[found.last]
        self._times = np.concatenate([times, met, [recording.duration_ns]])

        edges = self._connect(recording, before)
        self._ready = edges.latest(self._times)
        self._later, self._earlier, self._via = edges[:3]
        self._slack = self._ready[edges.later] - edges.since_ns

        ready = self._ready[self._of_commands]
        self.running_ns = np.maximum(self.ends - np.maximum(self.starts, ready), 0)
        self.since_ready_ns = np.maximum(self.ends - ready, 0)  # with the launch's latency
        self.host_ns = np.diff(steps.time, prepend=0)
        self.host_ns[is_node] = np.maximum(self._times - self._ready, 0)[self._of_steps]

    def _connect(self, recording: Recording, before: np.ndarray) -> Arcs:
        """Sorted so that a node's own edges all come before any that leaves it."""
        steps, end, devices = self.steps, len(self._times) - 1, Devices(self.timed, recording.host_devices)
        enqueues, launched = steps.of["enqueue"].copy(), steps.of["launched"]
        enqueues[self.slow.command[launched != NO_STEP]] = launched[launched != NO_STEP]
        enqueues = enqueues[self.timed_rows]
        enqueued, links = np.flatnonzero(enqueues != NO_STEP), self.links
        later, earlier = devices.queue_order(recording.unordered_queues)
        dependencies = self._dependencies(recording)
        self.outlasting = outlasting = self._outlasting(devices, before, *dependencies)
        parts = [
            self._after_steps(enqueued + 1, enqueues[enqueued]),
            self._after_commands(later + 1, earlier),
            self._after_commands(*dependencies),
            self._after_commands(outlasting.node, outlasting.until),
            self._after_steps(self._node_of_step[self._node_steps], before[self._node_steps]),
            self._after_steps(self._node_of_step[links.handed], links.handing),
            self._after_commands(
                self._node_of_step[links.woken], np.searchsorted(self.timed_rows, links.waking)
            ),
            self._after_steps(np.full(len(links.finals), end), links.finals),
        ]
        if self.pacing.places:  # a sleep ends only as much sooner as its turn began
            ends = steps.of["sleep end"]
            turns = self._after_steps(self._node_of_step[ends], steps.of["turn"])
            parts.append(turns._replace(since_ns=steps.time[before[ends]]))
        ready = joined(*parts).latest(self._times)[self._of_commands]
        known = np.full(len(self._times), -1)
        known[parts[1].later] = parts[1].earlier
        for later, earlier in devices.sharing(ready):
            new = known[later + 1] != earlier + 1
            parts.append(self._after_commands(later[new] + 1, earlier[new]))
        is_free = np.bincount(np.concatenate([part.later for part in parts]), None, end) == 0
        later, earlier = devices.ended_before(np.flatnonzero(is_free[self._of_commands]))
        parts.append(self._after_commands(later + 1, earlier))
        unfollowed = np.bincount(np.concatenate([part.earlier for part in parts]), None, end) == 0
        rows = np.flatnonzero(unfollowed[self._of_commands])
        parts.append(self._after_commands(np.full(len(rows), end), rows))
        edges = self._with_meetings(joined(*parts))

        # The main thread's first step follows itself, and a damaged file may hold any cycle.
        edges = edges.take(edges.later != edges.earlier)
        rank = ranks(np.append(self._times[:-1], np.iinfo(np.int64).max), edges.later, edges.earlier)
        edges = edges.take(rank[edges.earlier] < rank[edges.later])
        free = np.flatnonzero(np.bincount(edges.later, None, end + 1)[1:] == 0) + 1
        from_begin = np.broadcast_arrays(free, _BEGIN, NO_STEP, self._times[_BEGIN])
        edges = joined(edges, Arcs(*from_begin))
        order = np.argsort(rank[edges.later], kind="stable")
        return edges.take(order)

    def _with_meetings(self, edges: Arcs) -> Arcs:
        """A meeting follows all that let each rank come to it, and each rank's collective follows it."""
        if (found := self.collectives) is None or not len(found.met):
            return edges
        first, last = np.full((2, len(found.start)), NO_STEP)
        first[found.on_host], last[found.on_host] = (
            self.steps.of[f"collective {e}"] for e in ("call", "end")
        )
        on_device, on_host = found.met[~found.on_host[found.met]], found.met[last[found.met] != NO_STEP]
        nodes, meetings = self._node_of_step[last], self._of_steps.stop + found.meeting
        nodes[on_device] = np.searchsorted(self.timed_rows, found.rows["row"].to_numpy()[on_device]) + 1
        self._times[nodes[on_device]] = found.released[on_device]
        member = np.full(len(self._times), -1)
        member[nodes[on_device]] = on_device
        own = edges.take(member[edges.later] >= 0)
        of_edges, both = member[own.later], np.append(on_device, on_host)
        delay = (found.start - found.skew)[of_edges] - own.latest(self._times)[own.later]
        called = self._after_steps(meetings[on_host], first[on_host])
        return joined(
            edges,
            own._replace(later=meetings[of_edges], since_ns=own.since_ns + delay),
            called._replace(since_ns=called.since_ns - found.skew[on_host]),
            Arcs(nodes[both], meetings[both], np.full(len(both), NO_STEP), found.released[both]),
        )

    def _dependencies(self, recording: Recording) -> tuple[np.ndarray, np.ndarray]:
        """Nodes of commands and waits, and the command that each had to follow."""
        ids, nodes = plain(self.timed["id"]), np.arange(len(self.timed)) + 1
        earlier = rows_by_id(ids, plain(recording.dependencies["after"]))
        if self.steps.are_tied:
            ids = np.append(ids, plain(recording.waits["id"]))
            nodes = np.append(nodes, self._node_of_step[self.steps.spans("wait")[1]])
        later = rows_by_id(ids, plain(recording.dependencies["id"]))
        known = (later >= 0) & (earlier >= 0)
        return nodes[later[known]], earlier[known]

    def _outlasting(
        self, devices: Devices, before: np.ndarray, nodes: np.ndarray, rows: np.ndarray
    ) -> Outlasting:
        order = np.lexsort((self.ends[rows], nodes))
        latest = order[(np.diff(nodes[order], append=-1) != 0) & (nodes[order] >= self._of_steps.start)]
        ends = self._node_steps[nodes[latest] - self._of_steps.start]
        found, later = devices.outlasted(rows[latest], self.steps.time[before[ends]], self.steps.time[ends])
        return Outlasting(nodes[latest][found], before[ends][found], rows[latest][found], later)

    def _after_steps(self, nodes: np.ndarray, steps: np.ndarray) -> Arcs:
        return Arcs(nodes, self._node_of_step[steps], steps, self.steps.time[steps])

    def _after_commands(self, nodes: np.ndarray, rows: np.ndarray) -> Arcs:
        return Arcs(nodes, rows + 1, np.full(len(rows), NO_STEP), self.ends[rows])

    def replay(self, work: Work, speedup: float) -> Outcome:
        saved = np.zeros(len(self._times))
        saved[self._of_commands], saved[self._of_steps] = work.commands, work.steps[self._node_steps]
        along = np.cumsum(work.steps)
        along = np.append(along - along[self._node_steps][self._anchor], 0)  # the last is for NO_STEP
        costs = self._slack + speedup * (along[self._via] + saved[self._later])
        outcome = self._propagate(costs, speedup * along[:-1])
        # A wait for a command that has ended already returns at once, and outlasts nothing.
        node, start, asked, until = self.outlasting
        left_ns = self.ends[asked] - self.steps.time[start]
        needless = (left_ns > 0) & (left_ns - outcome.nodes[asked + 1] + outcome.steps[start] < 0)
        if needless.any():
            size = len(self._times)
            costs[np.isin(self._later * size + self._earlier, (node * size + until + 1)[needless])] = np.inf
            return self._propagate(costs, speedup * along[:-1])
        return outcome

    def _propagate(self, costs: np.ndarray, along: np.ndarray) -> Outcome:
        advance = [0.0] + [np.inf] * (len(self._times) - 1)
        for later, earlier, cost in zip(self._later.data, self._earlier.data, costs.data, strict=True):
            if (sooner := advance[earlier] + cost) < advance[later]:
                advance[later] = sooner
        nodes = np.array(advance)
        return Outcome(nodes, nodes[self._node_of_step] + along, costs)

    def launch_steps(self) -> tuple[np.ndarray, np.ndarray]:
        """The steps that end a stretch inside a slow launch, and which launch that is."""
        first, last = self.steps.of["enqueue"][self.slow.command], self.steps.of["launch end"]
        counts = np.where((first == NO_STEP) | (last == NO_STEP), 0, last - first)
        return ranges(first + 1, counts), np.repeat(np.arange(len(counts)), counts)

    def unfolded(self) -> tuple[Edges, np.ndarray]:
        """The graph with a node for every step too, and the node of each timed command and then each step.

        An advance is the length of the shortest path, and what a node saves lengthens the edges into it.
        """
        in_order = np.append(_BEGIN, self._later[np.diff(self._later, prepend=_BEGIN) != 0])
        widths, places = np.ones((2, len(self._times)), np.int64)
        widths[self._of_steps] = np.bincount(self._anchor)
        places[in_order] = np.cumsum(widths[in_order]) - widths[in_order]
        beyond = np.arange(len(self.steps)) - self._node_steps[self._anchor]
        of_steps = places[self._node_of_step] + beyond
        along = of_steps[beyond > 0]
        earlier = np.where(self._via == NO_STEP, places[self._earlier], of_steps[self._via])
        later = np.append(places[self._later], along)
        order = np.argsort(later, kind="stable")
        columns = np.append(earlier, along - 1), later, np.append(self._slack, np.zeros_like(along))
        return Edges(*(column[order] for column in columns)), np.append(places[self._of_commands], of_steps)

    def unchanged(self) -> Outcome:
        return Outcome(np.zeros(len(self._times)), np.zeros(len(self.steps)), self._slack)

    def command_advances(self, outcome: Outcome) -> np.ndarray:
        return outcome.nodes[self._of_commands]

    def start_advances(self, outcome: Outcome, work: Work, speedup: float) -> np.ndarray:
        """A collective starts when its own rank comes to it, whenever the meeting is."""
        advances = self.command_advances(outcome) - speedup * np.minimum(work.commands, self.running_ns)
        is_meeting = self._earlier >= self._of_steps.stop
        own = (
            np.isin(self._later, self._later[is_meeting]) & ~is_meeting & (self._later < self._of_steps.start)
        )
        rows, via = self._later[own] - 1, self._via[own]
        sooner = np.where(via == NO_STEP, outcome.nodes[self._earlier[own]], outcome.steps[via])
        least = np.full(len(advances), np.inf)
        np.minimum.at(least, rows, self._slack[own])
        advances[rows] = np.inf
        np.minimum.at(advances, rows, sooner + self._slack[own] - least[rows])
        return np.asarray(advances)

    def critical(self, outcome: Outcome) -> Work:
        """Which commands and host stretches lie on the longest path to the profile's end."""
        tight = np.flatnonzero(outcome.nodes[self._earlier] + outcome.costs == outcome.nodes[self._later])
        binding = np.zeros(len(self._times), np.int64)
        binding[self._later[tight]] = tight
        source, node, path = self._earlier[binding].data, len(binding) - 1, []
        while node != _BEGIN:
            path.append(node)
            node = source[node]
        on_path = np.zeros(len(binding), bool)
        on_path[path] = True
        left_at = self._via[binding[on_path]]
        left_at = left_at[left_at != NO_STEP]
        steps = self.steps.within(self._node_steps[self._anchor[left_at]], left_at)
        steps[self._node_steps] = on_path[self._of_steps]
        return Work(on_path[self._of_commands], steps)
