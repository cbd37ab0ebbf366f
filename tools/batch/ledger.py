"""Stores each file's outcome whole or not at all, and knows which files a store already has."""

import hashlib
import os
from contextlib import closing
from importlib.metadata import version
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct, structs

from stripscan.pipeline.errors import UserError
from stripscan.stages.config import Config
from stripscan.stages.events import CoilEnded, GapEvent
from stripscan.stages.publish.log import Log
from stripscan.stages.publish.stage import Publish
from stripscan.tools.batch.task import Outcome
from stripscan.tools.tally import Tally

FOLDER = "batch"


class Receipt(Struct, kw_only=True):
    """``batch/KEY.json``. It is written before the events, and counts only if they are in the store."""

    version: Literal[1] = 1
    source: str
    inspection: str
    problem: str | None = None
    rows_inspected: int = 0


class Ledger:
    def __init__(self, config: Config, log: Log) -> None:
        self._log, self._folder = log, log.folder / FOLDER
        deciding = config.source, config.track, config.calibration, config.screen, config.recipe, config.camera.name
        self._settings = hashlib.sha256(msgspec.json.encode((deciding, structs.replace(config.detector, model=None))))
        self._settings.update(version("stripscan").encode())
        if config.detector.model:
            self._settings.update(Path(config.detector.model).read_bytes())

    def key(self, source: Path) -> str:
        """It changes with the file, the model, stripscan's version, and any setting that could change the result."""
        digest = self._settings.copy()
        for path in sorted(source.iterdir()) if source.is_dir() else [source]:
            status = path.stat()
            digest.update(b"%s\0%d\0%d\0" % (os.fsencode(path), status.st_size, status.st_mtime_ns))
        return digest.hexdigest()[:32]

    def find(self, key: str) -> Receipt | None:
        try:
            receipt = msgspec.json.decode((self._folder / f"{key}.json").read_bytes(), type=Receipt)
        except (FileNotFoundError, msgspec.DecodeError):
            return None
        stored = self._log.db.execute("SELECT 1 FROM coils WHERE inspection = ?", (receipt.inspection,)).fetchone()
        return receipt if stored else None

    def store(self, key: str, config: Config, outcome: Outcome, tally: Tally) -> str | None:
        """Return what was wrong with the file, if anything was."""
        events = outcome.report.events
        if not any(isinstance(event, CoilEnded) for event in events):
            return outcome.problem
        damage = (event.detail for event in events if isinstance(event, GapEvent) and event.cause == "damaged_input")
        problem = outcome.problem or next(damage, None)
        rows = sum(event.rows_inspected for event in events if isinstance(event, CoilEnded))
        if (earlier := self.find(key)) and (earlier.problem, earlier.rows_inspected) == (problem, rows):
            return problem  # it failed just as before, and the store has that
        source, inspection = config.source.path, events[0].inspection
        receipt = Receipt(source=source, inspection=inspection, problem=problem, rows_inspected=rows)
        self._folder.mkdir(exist_ok=True)
        with (self._folder / f"{key}.json").open("wb") as file:
            file.write(msgspec.json.encode(receipt))
            file.flush()
            os.fsync(file.fileno())
        with closing(Publish(config)) as publish:
            published = publish.process(outcome.report)
            publish.flush()
        if not events[0].durable:
            raise UserError(f"cannot write to the store in {self._log.folder}; free some space, and run this again")
        tally.add(published)
        return problem
