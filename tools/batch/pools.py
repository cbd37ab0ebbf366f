"""Where files are inspected. A pool takes numbered tasks, and yields their outcomes as they finish."""

import asyncio
import logging
import time
from collections import Counter, deque
from collections.abc import Generator, Iterator
from contextlib import ExitStack, suppress
from itertools import islice
from multiprocessing.connection import wait
from threading import Event
from typing import Any

import msgspec

from stripscan.pipeline.companion import Companion
from stripscan.pipeline.errors import UserError
from stripscan.tools.batch.task import Outcome, inspect_file, serve

log = logging.getLogger(__name__)

TICK_S = 0.2
TRIES = 2
CONNECT_S = 5
KILLED = "it kills or hangs the process that inspects it; try the file with `stripscan run`"
Tasks = Iterator[tuple[int, bytes]]
Outcomes = Generator[tuple[int, Outcome], None, None]
_decode = msgspec.msgpack.Decoder(Outcome).decode


def on_local_cores(tasks: Tasks, jobs: int, stop: Event) -> Outcomes:
    """Each worker holds one file, so a death is that file's alone."""
    busy: dict[Companion, tuple[int, bytes]] = {}
    idle: list[Companion] = []
    again: deque[tuple[int, bytes]] = deque()
    deaths: Counter[int] = Counter()
    try:
        while not stop.is_set():
            while len(busy) < jobs and (task := again.popleft() if again else next(tasks, None)):
                worker = idle.pop() if idle else Companion(f"{serve.__module__}:{serve.__name__}")
                busy[worker] = task
                with suppress(OSError):  # its death shows below
                    worker.send(task[1])
            if not busy:
                return
            ready = wait([worker.connection for worker in busy], TICK_S)
            for worker in [worker for worker in busy if worker.connection in ready]:
                number, _ = task = busy.pop(worker)
                try:
                    outcome = _decode(worker.receive() or b"")
                    idle.append(worker)
                except (EOFError, OSError):
                    worker.close()
                    deaths[number] += 1
                    if deaths[number] < TRIES:
                        again.append(task)
                        continue
                    outcome = Outcome.failed(KILLED)
                yield number, outcome
    finally:
        for worker in *busy, *idle:
            worker.close()


def on_cluster(tasks: Tasks, scheduler: str, stop: Event) -> Outcomes:
    """Dask gives a dead worker's file to another. Only a few more are submitted than can run, as each outcome stays
    in a worker's memory until it is fetched."""
    import distributed

    dask: Any = distributed
    for name in "distributed", "distributed.client":  # their complaints are pages long
        logging.getLogger(name).setLevel(logging.CRITICAL)
    with ExitStack() as stack:
        try:
            asyncio.run(_knock(scheduler, dask))
            client = stack.enter_context(dask.Client(scheduler, timeout=CONNECT_S, set_as_default=False))
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise UserError(f"no Dask scheduler answers at {scheduler}; start one, or check the address") from error
        numbers: dict[Any, int] = {}
        threads, counted_s = None, 0.0
        while not stop.is_set():
            try:
                if client.status != "running":
                    raise OSError(client.status)
                if time.monotonic() - counted_s > 1:
                    before, threads, counted_s = threads, sum(client.nthreads().values()), time.monotonic()
                    if threads == 0 and before != 0:
                        log.warning("the scheduler has no workers; waiting for one")
                for number, task in islice(tasks, max(0, 2 * (threads or 1) - len(numbers))):
                    numbers[client.submit(inspect_file, task, pure=False)] = number
                if not numbers:
                    return
                finished = [(future, _outcome(future, dask)) for future in numbers if future.done()]
            except (OSError, RuntimeError, dask.CancelledError) as error:
                raise UserError(f"lost the scheduler at {scheduler}; run the same command to carry on") from error
            for future, outcome in finished:
                if outcome:
                    yield numbers.pop(future), outcome
                    future.release()
            if not any(outcome for _, outcome in finished):
                stop.wait(TICK_S / 4)


async def _knock(scheduler: str, dask: Any) -> None:
    """A client that failed to connect hangs at exit, so the address is tried without one."""
    options = dask.Security().get_connection_args("client")
    await (await dask.comm.connect(scheduler, timeout=CONNECT_S, **options)).close()


def _outcome(future: Any, dask: Any) -> Outcome | None:
    """None if the worker died with the result, which is then computed again."""
    if future.status == "error":
        error = future.exception()
        unable = f"a worker could not run it ({error!r}); install the same stripscan on each"
        return Outcome.failed(KILLED if isinstance(error, dask.KilledWorker) else unable)
    try:
        return _decode(future.result(timeout=60))
    except TimeoutError:
        return None
