"""Re-inspect many files into one store. A bad file fails alone, and running it again does only what is left."""

import argparse
import logging
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from msgspec import structs

from stripscan.pipeline.errors import UserError
from stripscan.stages.config import Config
from stripscan.stages.publish.database import FILE
from stripscan.stages.publish.log import Log
from stripscan.stages.publish.recovery import close_interrupted, exclusive
from stripscan.tools.batch.ledger import Ledger
from stripscan.tools.batch.pools import on_cluster, on_local_cores
from stripscan.tools.batch.task import pack_task
from stripscan.tools.config_file import add_config_arguments, config_from_arguments
from stripscan.tools.event_text import printable
from stripscan.tools.extras import require
from stripscan.tools.retention import retaining
from stripscan.tools.store.store import reading
from stripscan.tools.tally import Tally

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sources", nargs="+", metavar="SOURCE", help="each as for `run`, but not a camera")
    add_config_arguments(parser, "--out", "--detector", "--model", "--no-screen", "--scheduler", "--jobs")


def run(args: argparse.Namespace) -> int:
    if not getattr(args, "store.dir"):  # a config's own store is likely the line's
        raise UserError("the results need a store of their own; give --out DIR")
    config = _for_files(config_from_arguments(args))
    if any(source.startswith("genicam:") for source in args.sources):
        raise UserError("a camera is no archive; inspect it with `stripscan run`")
    if config.batch.scheduler:
        require("distributed", "cluster", "--scheduler")
    store, stop = Path(config.store.dir or ""), threading.Event()
    _refuse_a_lines_store(store)
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda *_: stop.set())
    with closing(Log(store, config.camera.name)) as events, exclusive(store, config.camera.name):
        close_interrupted(events)
        batch = Batch(config, Ledger(config, events), list(dict.fromkeys(map(_absolute, args.sources))))
        with retaining(store, config.store, spare=args.sources):
            batch.run(stop)
    log.info("%s", batch.closing_line())
    if batch.failed:
        raise UserError(
            f"{batch.failed} of {len(batch.sources)} files failed; mend those named above, and run it again"
        )
    return 0


class Batch:
    def __init__(self, config: Config, ledger: Ledger, sources: list[Path]) -> None:
        self._config, self._ledger, self.sources = config, ledger, sources
        self._keys: dict[int, str] = {}
        self._tally = Tally()
        self.inspected = self.skipped = self.failed = 0

    def run(self, stop: threading.Event) -> None:
        settings = self._config.batch
        if settings.scheduler:
            outcomes = on_cluster(self._tasks(), settings.scheduler, stop)
        else:
            outcomes = on_local_cores(self._tasks(), settings.jobs or len(os.sched_getaffinity(0)), stop)
        with closing(outcomes):
            for number, outcome in outcomes:
                before = self._tally.totals()["defects"]
                if problem := self._ledger.store(self._keys.pop(number), self._config_of(number), outcome, self._tally):
                    self._fail(number, problem)
                else:
                    self.inspected += 1
                    self._say(logging.INFO, number, f"{self._tally.totals()['defects'] - before} defects")

    def closing_line(self) -> str:
        line = "{defects} defects; {rows_inspected} of {rows_total} rows inspected".format(**self._tally.totals())
        left = len(self.sources) - self._done
        counts = {"already in the store": self.skipped, "left for next time": left}
        notes = [f"{count} {what}" for what, count in counts.items() if count]
        return "; ".join([f"{self.inspected} of {len(self.sources)} files inspected", *notes, line])

    @property
    def _done(self) -> int:
        return self.inspected + self.skipped + self.failed

    def _tasks(self) -> Iterator[tuple[int, bytes]]:
        for number, source in enumerate(self.sources):
            try:
                key, task = self._ledger.key(source), pack_task(self._config_of(number))
            except OSError as error:
                self._fail(number, f"{error.strerror}; check the path")
                continue
            except UnicodeEncodeError:
                self._fail(number, "its name is not UTF-8; rename it")
                continue
            if (receipt := self._ledger.find(key)) and not receipt.problem:
                self.skipped += 1
            else:
                self._keys[number] = key
                yield number, task

    def _config_of(self, number: int) -> Config:
        source = structs.replace(self._config.source, path=str(self.sources[number]))
        return structs.replace(self._config, source=source)

    def _fail(self, number: int, problem: str) -> None:
        self.failed += 1
        self._say(logging.WARNING, number, f"failed: {problem}")

    def _say(self, level: int, number: int, text: str) -> None:
        source = str(self.sources[number])
        line = printable(f"[{self._done}/{len(self.sources)}] {source}: {text}")
        log.log(level, "%s", line, extra={"fields": {"source": source}})


def _refuse_a_lines_store(folder: Path) -> None:
    """There the results would pass for the camera's own: in its MQTT feed, its alarms and its coils' reports."""
    if (folder / FILE).exists():
        with reading(folder) as store:
            if store.has_live_coils():
                raise UserError(f"{folder} is the store of a line's camera; give --out a folder of its own")


def _for_files(config: Config) -> Config:
    """A line's own config will do: what concerns the camera and the outputs is left aside."""
    if config.lanes:
        raise UserError("a batch inspects each file alone; leave out [[lanes]], or give the files to `stripscan run`")
    model = config.detector.model and str(_absolute(config.detector.model))
    source = structs.replace(config.source, path="", coil=None, line_rate_hz=None, duration_s=None, record=False)
    return structs.replace(config, source=source, detector=structs.replace(config.detector, model=model))


def _absolute(name: str) -> Path:
    """Workers have other working folders. A link keeps its own name, which is the coil's."""
    path = Path(name)
    return path.resolve() if path.name == ".." else path.parent.resolve() / path.name
