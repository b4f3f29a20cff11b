"""A recording as a graph of what had to follow what, and how much sooner each part would come.

Each node keeps its recorded lag after its latest predecessor. Its *advance*, the time by which it comes
sooner, is then the least over its edges of the source's advance and the edge's slack, plus what the node
itself saves. With nothing saved every advance is 0, so the recording comes back exactly.

Nodes are commands' ends, and the host steps that follow more than the step before: a wait's end, a thread's
first step, a hand-off. The steps between those are sums along a thread, which NumPy does at once.
"""

from typing import NamedTuple

import numpy as np

from gpuprof_nb._analysis.host import HostSamples
from gpuprof_nb._analysis.lookup import rows_by_id
from gpuprof_nb._analysis.replay import across
from gpuprof_nb._analysis.replay.blocking import Blocking, Links
from gpuprof_nb._analysis.replay.contraction import Edges
from gpuprof_nb._analysis.replay.device import Devices
from gpuprof_nb._analysis.replay.handoffs import handoffs, predecessors
from gpuprof_nb._analysis.replay.ordering import ranks
from gpuprof_nb._analysis.replay.steps import NO_STEP, Steps
from gpuprof_nb._model.records import MISSING
from gpuprof_nb._model.tables import Recording, plain

_BEGIN = 0  # the first node; the commands follow, then the host's nodes, and the last is the profile's end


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


class _Edges(NamedTuple):
    later: np.ndarray
    earlier: np.ndarray
    via: np.ndarray  # the host step that the edge leaves from, after the node `earlier`; or NO_STEP
    since_ns: np.ndarray


def _host(recording: Recording, samples: HostSamples) -> tuple[Steps, Links]:
    """The host's steps, and what they had to follow on other threads."""
    steps = Steps(recording, across.round_ends(recording))
    before, none, is_cluster = predecessors(steps), np.empty(0, np.int64), len(recording.workers) > 0
    handed, handing = across.followed(recording, steps, before) if is_cluster else handoffs(steps, before)
    finals = np.flatnonzero(steps.is_last)
    if is_cluster or not steps.are_tied or not (samples.lane.any() or samples.is_blocked.any()):
        return steps, Links(handed, handing, none, none, finals, (none, none))
    # Timing is a guess, which is needed only where a pause has too few samples to show what it was.
    pauses = samples.of_threads(steps.thread[handed], (steps.time[before[handed]], steps.time[handed]))
    is_guess = np.searchsorted(samples.at, pauses[1]) - np.searchsorted(samples.at, pauses[0]) < 2
    blocking = Blocking(recording, samples, steps)
    more = Steps(recording, blocking.steps())
    links, new = blocking.links(more), steps.renumbered(more)
    return more, links._replace(
        handed=np.append(links.handed, new[handed[is_guess]]),
        handing=np.append(links.handing, new[handing[is_guess]]),
        finals=np.append(links.finals, new[finals]),
    )


class Graph:
    def __init__(self, recording: Recording, samples: HostSamples) -> None:
        commands = recording.commands
        steps, self.links = _host(recording, samples)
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
        self._node_steps = np.flatnonzero(is_node)
        self._anchor = np.cumsum(is_node) - 1  # for each step, the latest of `_node_steps`
        self._node_of_step = self._anchor + self._of_commands.stop
        self._of_steps = slice(self._of_commands.stop, self._of_commands.stop + len(self._node_steps))
        times = np.concatenate([steps.time.min(keepdims=True), self.starts, steps.time[is_node]])
        self._times = np.append(times, recording.duration_ns)

        edges = self._connect(recording, before)
        self._ready = self._latest(edges)
        self._later, self._earlier, self._via = edges[:3]
        self._slack = self._ready[edges.later] - edges.since_ns

        ready = self._ready[self._of_commands]
        self.running_ns = np.maximum(self.ends - np.maximum(self.starts, ready), 0)
        self.since_ready_ns = np.maximum(self.ends - ready, 0)  # with the launch's latency
        self.host_ns = np.diff(steps.time, prepend=0)
        self.host_ns[is_node] = np.maximum(self._times - self._ready, 0)[self._of_steps]

    def _connect(self, recording: Recording, before: np.ndarray) -> _Edges:
        """Sorted so that a node's own edges all come before any that leaves it."""
        steps, end, devices = self.steps, len(self._times) - 1, Devices(self.timed, recording.host_devices)
        enqueues = steps.of["enqueue"][self.timed_rows]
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
        ready = self._latest(_Edges(*map(np.concatenate, zip(*parts, strict=True))))[self._of_commands]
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
        edges = _Edges(*map(np.concatenate, zip(*parts, strict=True)))

        # The main thread's first step follows itself, and a damaged file may hold any cycle.
        edges = _Edges(*(column[edges.later != edges.earlier] for column in edges))
        rank = ranks(np.append(self._times[:-1], np.iinfo(np.int64).max), edges.later, edges.earlier)
        edges = _Edges(*(column[rank[edges.earlier] < rank[edges.later]] for column in edges))
        free = np.flatnonzero(np.bincount(edges.later, None, end + 1)[1:] == 0) + 1
        from_begin = np.broadcast_arrays(free, _BEGIN, NO_STEP, self._times[_BEGIN])
        edges = _Edges(*map(np.concatenate, zip(edges, from_begin, strict=True)))
        order = np.argsort(rank[edges.later], kind="stable")
        return _Edges(*(column[order] for column in edges))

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

    def _after_steps(self, nodes: np.ndarray, steps: np.ndarray) -> _Edges:
        return _Edges(nodes, self._node_of_step[steps], steps, self.steps.time[steps])

    def _after_commands(self, nodes: np.ndarray, rows: np.ndarray) -> _Edges:
        return _Edges(nodes, rows + 1, np.full(len(rows), NO_STEP), self.ends[rows])

    def _latest(self, edges: _Edges) -> np.ndarray:
        latest = np.full(len(self._times), MISSING)
        np.maximum.at(latest, edges.later, edges.since_ns)
        return np.where(latest == MISSING, self._times, latest)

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
