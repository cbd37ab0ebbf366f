"""The inspection of one file, in whichever process is given it. Bytes go in and bytes come out."""

import signal
from importlib.metadata import version

import msgspec
from msgspec import Struct

from stripscan.pipeline.companion import Channel
from stripscan.pipeline.control import Control
from stripscan.pipeline.errors import UserError
from stripscan.pipeline.graph import Graph
from stripscan.pipeline.inline import run_inline
from stripscan.pipeline.supervisor import FIRST_START_S
from stripscan.stages.config import Config
from stripscan.stages.events import Report
from stripscan.stages.graph import GRAPH
from stripscan.stages.text import as_text

MAX_PICTURE_BYTES = 128 << 20  # of one file, as a result is held in memory; later defects go without
_UP_TO_MERGE = Graph(GRAPH.nodes[:-1], GRAPH.salvage, GRAPH.farewell)


class Task(Struct):
    version: str
    config: msgspec.Raw  # left undecoded until the versions are known to agree


class Outcome(Struct):
    report: Report
    problem: str | None = None

    @classmethod
    def failed(cls, problem: str | None) -> "Outcome":
        return cls(Report(events=[], pictures=[], so_far=None, faults=[]), problem)


class _Watched(Control):
    def report(self, faults: list[str]) -> None:
        signal.setitimer(signal.ITIMER_REAL, self.hang_s)


def pack_task(config: Config) -> bytes:
    config = msgspec.structs.replace(config, store=msgspec.structs.replace(config.store, dir=None))  # not a worker's
    return msgspec.msgpack.encode(Task(version("stripscan"), msgspec.Raw(msgspec.msgpack.encode(config))))


def inspect_file(packed: bytes) -> bytes:
    """If it makes no progress, SIGALRM ends the process, wherever that is stuck, and the pool sees a death."""
    task, outcome = msgspec.msgpack.decode(packed, type=Task), Outcome.failed(None)
    whole, picture_bytes = outcome.report, 0
    try:
        if task.version != version("stripscan"):
            raise UserError(f"a worker has stripscan {version('stripscan')}; install {task.version} on all of them")
        config = msgspec.msgpack.decode(task.config, type=Config)
        control = _Watched(_UP_TO_MERGE, msgspec.structs.replace(config.runtime, placement="inline"))
        signal.setitimer(signal.ITIMER_REAL, FIRST_START_S)
        for report in run_inline(control, config):
            assert isinstance(report, Report)
            whole.events += report.events
            picture_bytes += sum(len(picture.png) for _, picture in report.pictures)
            if config.store.crops and picture_bytes <= MAX_PICTURE_BYTES:
                whole.pictures += report.pictures
    except UserError as error:
        outcome.problem = as_text(str(error))
    except Exception as error:  # one file must not end the batch; what it gave so far has no end, and is dropped
        outcome = Outcome.failed(f"the inspection failed with {error!r}; try the file with `stripscan run`")
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
    return msgspec.msgpack.encode(outcome)


def serve(channel: Channel) -> None:
    """The main program of a local worker."""
    while task := channel.receive():
        channel.send(inspect_file(task))
