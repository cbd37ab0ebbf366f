"""The main program of every child process: runs one group of stages for the supervisor."""

import ctypes
import gc
import os
import signal
import sys
import time
from pkgutil import resolve_name

import msgspec
import zmq

from stripscan.pipeline import protocol
from stripscan.pipeline.arena import Arena
from stripscan.pipeline.chain import Chain
from stripscan.pipeline.errors import RestartRequest, UserError
from stripscan.pipeline.graph import Node
from stripscan.pipeline.protocol import Header, Result, Setup, Slot
from stripscan.pipeline.stage import Source
from stripscan.pipeline.wire import Codec, Frame, unpack

ALIVE_EVERY_S = 0.2
_PR_SET_PDEATHSIG = 1


class Worker:
    def __init__(self, setup: Setup, socket: "zmq.Socket[bytes]", chain: Chain) -> None:
        self._socket, self._chain = socket, chain
        self._arena = Arena(setup.arena_fd)
        self._codec = Codec(resolve_name(kind) for kind in setup.kinds)
        self._poller = zmq.Poller()
        self._poller.register(socket, zmq.POLLIN)

    def send(self, header: Header, frames: list[Frame] | None = None) -> None:
        protocol.send(self._socket, header, frames or ())

    def serve_stages(self, *, together: bool) -> None:
        """Answer each Work in turn. With ``together``, those already waiting share one flush."""
        while self._poller.poll():
            done: list[tuple[Result, list[Frame], int]] = []
            while (together or not done) and (received := protocol.receive(self._socket)):
                _, header, frames = received
                if not isinstance(header, protocol.Work):
                    return
                started_ns = time.monotonic_ns()
                message, compute_ns = self._chain.process(self._codec.decode(frames, self._arena.view(header.slot)))
                computed_ns = time.monotonic_ns()
                result = Result(self._chain.checkpoint(), started_ns, compute_ns, 0)
                done.append((result, self._codec.encode(message), computed_ns))
            self._chain.flush()
            for result, frames, computed_ns in done:
                result.blocked_ns = time.monotonic_ns() - computed_ns
                self.send(result, frames)

    def serve_source(self, source: Source) -> None:
        """Send one message per credit, until told to quit."""
        credits: list[Slot] = []
        blocked_ns, spoke_s, ended = 0, 0.0, False
        self._poller.poll()  # the first credit comes when every stage is warm
        while True:
            while received := protocol.receive(self._socket):
                _, header, frames = received
                if isinstance(header, protocol.Credit):
                    credits += header.slots
                elif isinstance(header, protocol.Quit):
                    return
                elif ended:
                    continue
                elif isinstance(header, protocol.Stop):
                    source.stop()
                else:
                    source.command(self._codec.decode(frames))
                    self.send(protocol.Obeyed(self._chain.checkpoint()))
            started_ns = time.monotonic_ns()
            if ended:
                self._poller.poll()
            elif not credits:
                source.idle()
                self._poller.poll(2)
                blocked_ns += time.monotonic_ns() - started_ns
            else:
                try:
                    timed = self._chain.read()
                except StopIteration:
                    ended, timed = True, None
                    self.send(protocol.Ended())
                if timed:
                    slot = credits.pop()  # the latest is the likeliest to be in the cache
                    computed_ns = time.monotonic_ns()
                    frames = self._codec.encode(timed[0], self._arena.view(slot))
                    self._chain.flush()
                    state = self._chain.checkpoint()
                    blocked_ns += time.monotonic_ns() - computed_ns
                    self.send(Result(state, started_ns, timed[1], blocked_ns, slot, self._codec.bulk_bytes), frames)
                    blocked_ns, spoke_s = 0, time.monotonic()
            if time.monotonic() - spoke_s > ALIVE_EVERY_S:
                spoke_s = time.monotonic()
                self.send(protocol.Alive())


def serve(setup: Setup, socket: "zmq.Socket[bytes]") -> None:
    if setup.version != protocol.VERSION:
        raise UserError("the installation changed while it was running; start it again")
    nodes = [Node(node.name, node.path, tuple(map(resolve_name, node.takes)), ()) for node in setup.nodes]
    with Chain(nodes, unpack(setup.config, resolve_name(setup.config_kind)), setup.delay_ms) as chain:
        if setup.state is not None:
            chain.restore(setup.state)
        worker = Worker(setup, socket, chain)
        gc.freeze()  # a full collection over the imported modules would pause a band for tens of milliseconds
        state = chain.checkpoint()
        worker.send(protocol.Ready(state))
        if not isinstance(chain.parts[0], Source):
            worker.serve_stages(together=any(state))
            return
        try:
            worker.serve_source(chain.parts[0])
        except RestartRequest as request:
            worker.send(protocol.Leaving(str(request), chain.checkpoint()))


def main() -> None:
    # A terminal or a service manager signals the whole group, and the supervisor must be left to drain it.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT, signal.SIGTERM})
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != int(sys.argv[2]):
        return  # the supervisor died before the line above
    setup = msgspec.msgpack.decode(sys.stdin.buffer.read(), type=Setup)
    with zmq.Context() as context, context.socket(zmq.DEALER) as socket:
        socket.routing_id, socket.linger, socket.sndhwm, socket.rcvhwm = setup.identity, 2000, 0, 0
        socket.connect(setup.endpoint)
        try:
            serve(setup, socket)
        except UserError as error:
            protocol.send(socket, protocol.Failed(str(error)))
    os._exit(0)  # everything is closed, and unloading the compiler takes longer than a short run


if __name__ == "__main__":
    main()
