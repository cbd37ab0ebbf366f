"""Runs a graph as processes.

Every message passes through the supervisor, which keeps it until the next process has answered. So it alone knows
what is in flight: it bounds that with credits to the source, restores the order, and hands a dead worker's messages
and last checkpoint to its successor.
"""

import logging
import time
from collections import deque
from collections.abc import Generator
from contextlib import closing
from itertools import count

import zmq

from stripscan.pipeline import protocol
from stripscan.pipeline.arena import Arena
from stripscan.pipeline.child import Child, favour_throughput, spawn
from stripscan.pipeline.control import STALL_S, Control
from stripscan.pipeline.errors import UserError
from stripscan.pipeline.flow import Job, Queue
from stripscan.pipeline.protocol import NO_SLOT, Header, NodeSetup, Result, Slot, path_of
from stripscan.pipeline.scratch import scratch_folder
from stripscan.pipeline.stage import Message
from stripscan.pipeline.wire import Codec, Frame, pack

log = logging.getLogger(__name__)

TICK_S = 0.05
TRIM_S = 2
FIRST_START_S = 600  # may include compiling
RESTART_S = 30
CRASHES_PER_JOB = 3
FAILURES_IN_A_ROW = 6
MIN_WINDOW, LIVE_WINDOW = 4, 256
MAX_CREDITS = 12  # unused at once; each holds memory, and allocating a whole window would stall the first bands


def run_processes(control: Control, config: object) -> Generator[Message, None, None]:
    """Yield the last stage's messages, in order. However this ends, no process outlives it."""
    with (
        scratch_folder() as folder,
        zmq.Context() as context,
        context.socket(zmq.ROUTER) as socket,
        closing(Arena()) as arena,
    ):
        socket.linger = socket.sndhwm = socket.rcvhwm = 0  # credits bound the queues; a high-water mark would drop
        socket.bind(f"ipc://{folder}/hub")
        with closing(Supervisor(control, config, socket, arena)) as supervisor:
            yield from supervisor.run()


class Supervisor:
    def __init__(self, control: Control, config: object, socket: "zmq.Socket[bytes]", arena: Arena) -> None:
        self._control, self._config, self._socket, self._arena = control, config, socket, arena
        self._graph, self._groups = control.graph, control.groups
        self._codec = Codec(self._graph.kinds)
        # Queue k feeds group k, so the source's stays empty, and the last feeds the caller. A second job keeps a
        # replica busy while its answer travels; any more could wait behind a slow one, which only a replay can afford.
        depth = 2 if control.live else 6
        self._queues = [Queue(ordered=g.stateful, depth=32 if g.stateful else depth) for g in self._groups]
        self._queues.append(Queue(ordered=True, depth=0))
        self._states: list[list[bytes] | None] = [None] * len(self._groups)
        self._salvages = [0] * len(self._groups)  # in a row
        self._children: dict[bytes, Child] = {}
        self._identities, self._numbers = count(), count()
        self._credits: list[Slot] = []  # held by the source
        self._unobeyed: deque[Message] = deque()
        self._in_flight = self._largest_bytes = 0
        self._source: Child | None = None  # once it is reading
        self._told_to_stop = self._ended = False
        self._failure: str | None = None
        self._clock_s = 0.0

    def run(self) -> Generator[Message, None, None]:
        for index, group in enumerate(self._groups):
            for _ in range(group.replicas):
                self._start(index, failures=0)
        poller = zmq.Poller()
        poller.register(self._socket, zmq.POLLIN)
        checked_s = trimmed_s = time.monotonic()
        while not self._ended or self._in_flight:
            poller.poll(round(TICK_S * 1000))
            while received := protocol.receive(self._socket, routed=True):
                if child := self._children.get(received[0]):  # the last words of one given up for dead do not count
                    self._hear(child, *received[1:])
            if (now_s := time.monotonic()) - checked_s >= TICK_S:
                # Time in which the supervisor itself did not run is not held against the workers.
                self._clock_s += min(now_s - checked_s, 4 * TICK_S)
                checked_s = now_s
                self._check_children()
            if now_s - trimmed_s >= TRIM_S:
                trimmed_s = now_s
                self._arena.trim()
            for queue in self._queues[1:-1]:
                for identity, job in queue.assign():
                    if len(queue.held[identity]) == 1:
                        self._children[identity].heard_s = self._clock_s
                    protocol.send(self._socket, protocol.Work(job.slot), job.frames, to=identity)
            while finished := self._queues[-1].take():
                yield self._codec.decode(finished.frames, self._arena.view(finished.slot))
                self._arena.give_back(finished.slot)
                self._in_flight -= 1
            self._drive_source()
        if self._failure:
            raise UserError(self._failure)

    def close(self) -> None:
        for child in self._children.values():
            protocol.send(self._socket, protocol.Quit(), to=child.identity)
        deadline_s = time.monotonic() + 5
        for child in self._children.values():
            child.end(max(0, deadline_s - time.monotonic()) if child.ready else 0)

    def _start(self, index: int, failures: int) -> None:
        group = self._groups[index]
        setup = protocol.Setup(
            version=protocol.VERSION,
            endpoint=self._socket.get_string(zmq.LAST_ENDPOINT),
            identity=b"w%d" % next(self._identities),
            arena_fd=self._arena.fd,
            nodes=[NodeSetup(node.name, node.path, list(map(path_of, node.takes))) for node in group.nodes],
            kinds=list(map(path_of, self._graph.kinds)),
            config_kind=path_of(type(self._config)),
            config=pack((self._control.started_s and self._control.restart_config) or self._config),
            delay_ms=self._control.settings.delay_ms,
            state=self._states[index] if group.stateful else None,
        )
        process = spawn(group, setup)
        if not self._control.live:
            favour_throughput(process, serial=index == 0)
        self._children[setup.identity] = Child(index, setup.identity, process, self._clock_s, failures, self._clock_s)

    def _hear(self, child: Child, header: Header, frames: list[Frame]) -> None:
        child.heard_s, child.warm = self._clock_s, child.ready or child.index > 0
        if isinstance(header, Result | protocol.Ready | protocol.Obeyed | protocol.Leaving):
            self._states[child.index] = header.state
        if isinstance(header, Result):
            child.failures = 0
            if any(header.compute_ns):  # real work, not a stand-in passing by
                self._salvages[child.index] = 0
            self._pass_on(child, header, frames)
        elif isinstance(header, protocol.Ready):
            child.ready = True
            self._queues[child.index].join(child.identity)
        elif isinstance(header, protocol.Obeyed):
            self._unobeyed.popleft()
        elif isinstance(header, protocol.Ended):
            self._ended = True
        elif isinstance(header, protocol.Failed):
            self._give_up(child, header.reason)
        elif isinstance(header, protocol.Leaving):
            log.info("%s", header.reason)
            child.end(grace_s=0.1)
            self._forget(child)
            self._start(child.index, failures=0)

    def _pass_on(self, child: Child, result: Result, frames: list[Frame]) -> None:
        if child.index == 0:
            self._credits.remove(result.slot)
            self._largest_bytes = max(self._largest_bytes, result.bulk_bytes)
            job, wait_ns = self._admit(frames, result.slot), 0
        else:
            job = self._queues[child.index].finish(child.identity)
            wait_ns = result.started_ns - job.queued_ns
            job.frames, job.queued_ns = frames, time.monotonic_ns()
        self._control.metrics.record(self._groups[child.index], wait_ns, result.compute_ns, result.blocked_ns)
        self._queues[child.index + 1].put(job)

    def _admit(self, frames: list[Frame], slot: Slot) -> Job:
        self._in_flight += 1
        return Job(next(self._numbers), frames, slot, time.monotonic_ns())

    def _drive_source(self) -> None:
        """Give the source its credits and orders."""
        control = self._control
        if self._ended:
            return
        if self._source is None:
            if control.started_s is None:
                self._ended = control.stopping  # before anything was read
                if self._ended or not all(child.ready for child in self._children.values()) or not control.may_start():
                    return
                control.report([])
                control.started_s = time.monotonic()
            self._source = next((c for c in self._children.values() if c.index == 0 and c.ready), None)
            if self._source is None:
                return
            self._source.heard_s, self._told_to_stop = self._clock_s, False
            self._tell_source(protocol.Credit([]))
            for message in self._unobeyed:
                self._tell_source(protocol.Command(), message)
        while control.commands:
            self._unobeyed.append(control.commands.popleft())
            self._tell_source(protocol.Command(), self._unobeyed[-1])
        if control.stopping and not self._told_to_stop:
            self._told_to_stop = True
            self._tell_source(protocol.Stop())
        room = min(self._window() - self._in_flight, MAX_CREDITS) - len(self._credits)
        # While the source has plenty, credits are saved up and sent together.
        if room > len(self._credits) // 4:
            shared = self._largest_bytes and control.settings.transport == "shared-memory"
            slots = [self._arena.take(self._largest_bytes) if shared else NO_SLOT for _ in range(room)]
            self._credits += slots
            self._tell_source(protocol.Credit(slots))

    def _window(self) -> int:
        """How many messages may be in flight. A file needs just enough to keep every worker busy."""
        if not self._largest_bytes:
            return MIN_WINDOW
        most = LIVE_WINDOW if self._control.live else 12 * sum(group.replicas for group in self._groups)
        return max(MIN_WINDOW, min(most, (self._control.settings.buffer_mb << 20) // self._largest_bytes))

    def _tell_source(self, header: Header, message: Message | None = None) -> None:
        assert self._source
        protocol.send(self._socket, header, self._codec.encode(message) if message else (), to=self._source.identity)

    def _check_children(self) -> None:
        faults = set()
        for child in list(self._children.values()):
            group = self._groups[child.index]
            owes = not child.ready or self._queues[child.index].held[child.identity] or child is self._source
            silent_s = self._clock_s - child.heard_s if owes and not (child.index == 0 and self._ended) else 0
            start_s = FIRST_START_S if self._control.started_s is None else RESTART_S
            if child.process.poll() is not None:
                # A moment's patience, as its last words may still be on their way.
                child.exited_s = child.exited_s or self._clock_s
                if self._clock_s - child.exited_s >= TICK_S:
                    self._replace(child, child.cause_of_death)
            elif silent_s > (self._control.hang_s if child.warm else start_s):
                child.end()
                self._replace(child, f"made no progress for {silent_s:.0f} s")
            if not child.ready or child.exited_s:
                faults.add(f"restarting:{group.name}")
            elif silent_s > STALL_S:
                faults.add(f"stalled:{group.name}")
        for group, queue in zip(self._groups, self._queues, strict=False):
            self._control.metrics.stages[group.nodes[0].name].queue = len(queue)
        self._control.report(sorted(faults))

    def _forget(self, child: Child) -> list[Job]:
        del self._children[child.identity]
        if child is self._source:
            self._source = None
            while self._credits:
                self._arena.give_back(self._credits.pop())
        return self._queues[child.index].lose(child.identity)

    def _replace(self, child: Child, what_happened: str) -> None:
        group = self._groups[child.index]
        # A camera's process may be sound for hours with nothing to send.
        lasted = self._control.live and child.ready and child.heard_s - child.born_s > RESTART_S
        failures = 1 if lasted else child.failures + 1
        if max(failures, self._salvages[child.index]) >= FAILURES_IN_A_ROW:
            self._give_up(child, f"the {group.name} process {what_happened}, again and again; see the log above")
            return
        for job in self._forget(child):
            if job.crashes >= CRASHES_PER_JOB:
                stand_in = self._graph.salvage(self._codec.decode(job.frames, self._arena.view(job.slot)))
                if stand_in is not None:
                    job.frames, job.crashes, failures = self._codec.encode(stand_in), 0, 0
                    self._salvages[child.index] += 1
        if child.index == 0 and self._ended:
            return
        log.warning("the %s process %s; restarting it", group.name, what_happened)
        for node in group.nodes:
            self._control.metrics.stages[node.name].restarts += 1
        self._start(child.index, failures)

    def _give_up(self, child: Child, reason: str) -> None:
        """End the run. If only the source is lost, what it had read still goes through."""
        if child.index > 0 or self._control.started_s is None or len(self._groups) == 1:
            raise UserError(reason)
        child.end(grace_s=1)
        self._forget(child)
        self._failure, self._ended = reason, True
        self._queues[1].put(self._admit(self._codec.encode(self._graph.farewell), NO_SLOT))
