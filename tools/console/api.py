"""What the pages ask for. Each handler runs in a thread, on its own snapshot of the store."""

import json
import struct
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Annotated, Any, TypeVar

import msgspec
import numpy as np
from msgspec import Meta, Struct, field
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from stripscan.stages.preview.mailbox import Mailbox
from stripscan.stages.publish.log import now
from stripscan.tools.console.alarms import Alarms
from stripscan.tools.console.export import Export, class_name
from stripscan.tools.console.pulse import Pulses
from stripscan.tools.console.tables import Tables
from stripscan.tools.report.coil import CoilRecord
from stripscan.tools.report.compare import Comparison
from stripscan.tools.report.formats import FORMATS
from stripscan.tools.report.panels import Panel, render
from stripscan.tools.report.text import file_stem
from stripscan.tools.store.notes import Review, Verdict, notes_of
from stripscan.tools.store.store import Inspection, NotFound, Store

PAGE = 50
PREVIEW_FOR_S = 5
REPORT_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'; frame-ancestors 'none'"
T = TypeVar("T")
Count = Annotated[int, Meta(ge=0, lt=2**53)]


class Watching(Struct):
    camera: str | None = None


class Search(Struct):
    coil: str | None = None
    camera: str | None = None
    since: str | None = None
    before: str | None = None
    skip: Count = 0


class After(Struct):
    after: float = 0


class Where(Struct):
    inspection: str
    number: Count = 0
    panel: Panel = "outline"


class Size(Struct):
    size: Annotated[int, Meta(ge=16, le=1600)] = 320


class ReportOptions(Struct):
    from_tail: bool = False
    compare: str | None = None


class Acknowledgement(Struct, forbid_unknown_fields=True):
    camera: str
    ranks: dict[Annotated[str, Meta(pattern=r"^.{1,100}-[gp]?[0-9]{1,15}$")], Annotated[int, Meta(ge=0, le=2)]] = {}
    up_to_seq: Count | None = None


class Judgement(Struct, forbid_unknown_fields=True):
    verdict: Verdict | None  # None withdraws it
    class_: str | None = field(default=None, name="class")


class Api:
    """A handler returns a Response, or anything that can be JSON."""

    def __init__(self, folder: Path, pulses: Pulses) -> None:
        self._folder, self._pulses, self._tables = folder, pulses, Tables()
        self._alarms: dict[str, Alarms] = {}

    def live(self, request: Request, store: Store) -> object:
        latest = {name: store.inspections(camera=name, limit=1) for name in store.cameras()}
        cameras = {
            name: self._pulses.of(name) | {"inspecting": any(not one.ended for one in coils)}
            for name, coils in latest.items()
        }
        if (camera := _query(request, Watching).camera) not in cameras:
            publishing = {name for (name,) in store.db.execute("SELECT camera FROM outlets")}  # a line, not its lanes
            camera = max(latest, key=lambda c: (c in publishing, [one.started for one in latest[c]]), default=None)
        state = {"cameras": cameras, "camera": camera, "user": request.user}
        if camera is None:
            return state | {"seq": 0, "coil": None, "alarm_count": 0, "alarms": []}
        coil = next((_described(store, one) for one in latest[camera]), None)
        with notes_of(self._folder) as notes:
            waiting = self._alarms.setdefault(camera, Alarms(camera, self._tables)).waiting(store, notes)
        alarms = {"alarm_count": waiting.total, "alarms": waiting.shown, "coils_to_count": waiting.coils_to_count}
        return state | alarms | {"seq": store.last_seq(camera), "coil": coil}

    def preview(self, request: Request, store: Store) -> object:
        if (camera := _query(request, Watching).camera) is None or camera not in store.cameras():
            raise NotFound("there is no such camera")
        mailbox = Mailbox(self._folder, camera)
        with suppress(OSError):  # on a full disk the picture goes stale, and says so
            mailbox.ask(PREVIEW_FOR_S)
        if (content := mailbox.get()) is None:
            return None
        preview = msgspec.json.decode(content)
        if preview["time_s"] == _query(request, After).after:
            preview = {"time_s": preview["time_s"]}
        return preview | {"age_s": datetime.now(UTC).timestamp() - preview["time_s"]}

    def acknowledge(self, request: Request, store: Store) -> object:
        asked = msgspec.json.decode(request.state.body, type=Acknowledgement)
        with notes_of(self._folder, write=True) as notes:
            notes.acknowledge(asked.ranks, request.user)
            if asked.up_to_seq is not None:  # never alarms that are yet to come
                notes.clear(asked.camera, min(asked.up_to_seq, store.last_seq(asked.camera)), request.user)
        return {}

    def coils(self, request: Request, store: Store) -> object:
        asked = msgspec.structs.asdict(_query(request, Search))
        found = store.inspections(containing=asked.pop("coil"), limit=PAGE + 1, **asked)
        return {"coils": [_listed(store, one) for one in found[:PAGE]], "more": len(found) > PAGE}

    def coil(self, request: Request, store: Store) -> object:
        coil, _ = _located(request, store)
        others = [one for one in store.inspections(coil=coil.inspection.coil, limit=PAGE) if one != coil.inspection]
        return _described(store, coil.inspection) | {
            "others": [{"id": one.id, "camera": one.camera, "started": one.started} for one in others],
            "reviews": list(coil.reviews.values()),
        }

    def defects(self, request: Request, store: Store) -> object:
        """A header's length, the header as JSON, and records: those that changed after a seq, and all open ones."""
        coil, _ = _located(request, store)
        records, classes, seq = self._tables.get(store, coil.inspection)
        records = records[(records["seq"] > _query(request, After).after) | (records["open"] == 1)]
        header = json.dumps({"seq": seq, "classes": classes}).encode()
        content = struct.pack("<I", len(header)) + header + np.ascontiguousarray(records).tobytes()
        return Response(content, media_type="application/octet-stream")

    def defect(self, request: Request, store: Store) -> object:
        coil, where = _located(request, store)
        return {"event": store.defect(coil.inspection, where.number), "pictures": len(coil.pictures(where.number))}

    def picture(self, request: Request, store: Store) -> object:
        coil, where = _located(request, store)
        if png := render(coil.pictures(where.number), where.panel, _query(request, Size).size):
            return Response(png, media_type="image/png")
        raise NotFound("no picture of this defect was kept")

    def review(self, request: Request, store: Store) -> object:
        coil, where = _located(request, store)
        asked = msgspec.json.decode(request.state.body, type=Judgement)
        defect, pictures = store.defect(coil.inspection, where.number), coil.pictures(where.number)
        detected = None if defect.class_ == "unknown" else defect.class_
        name = class_name(asked.class_ or detected) if asked.verdict == "real" else None
        with notes_of(self._folder, write=True) as notes:
            if asked.verdict is None:
                notes.withdraw(where.inspection, where.number)
                return None
            review = Review(
                where.inspection, where.number, coil.inspection.coil, asked.verdict, name, request.user, now()
            )
            notes.review(review, pictures)
        return review

    def reviews(self, request: Request, store: Store) -> object:
        with notes_of(self._folder) as notes:
            return [{"verdict": verdict, "class": name, "count": count} for verdict, name, count in notes.tally()]

    def export(self, request: Request, store: Store) -> object:
        folder = self._folder.resolve() / "exports" / file_stem(now())
        with notes_of(self._folder) as notes:
            export = Export(notes)
            export.to_folder(folder)
        return {"folder": str(folder), "images": export.images, "left_out": export.left_out}

    def export_zip(self, request: Request, store: Store) -> object:
        file = tempfile.TemporaryFile()  # noqa: SIM115
        with notes_of(self._folder) as notes:
            Export(notes).to_zip(file)
        return _download(file, "application/zip", "attachment", "reviewed.zip")

    def report(self, request: Request, store: Store) -> object:
        if (suffix := request.path_params["suffix"]) not in FORMATS:
            raise NotFound(f"a report is one of {', '.join(FORMATS)}")
        options, (write, media_type) = _query(request, ReportOptions), FORMATS[suffix]
        coil = CoilRecord(store, _located(request, store)[0].inspection, options.from_tail)
        other = CoilRecord(store, store.inspection(options.compare), options.from_tail) if options.compare else None
        # Spooled, so that a slow download does not hold the store's snapshot open.
        file = _spooled(write(coil, Comparison(coil, other) if other else None))
        name = f"{file_stem(coil.inspection.coil)}-{file_stem(coil.inspection.id)}.{suffix}"
        return _download(file, media_type, "inline" if suffix == "html" else "attachment", name)


def _query(request: Request, kind: type[T]) -> T:
    return msgspec.convert(dict(request.query_params), kind, strict=False)


def _located(request: Request, store: Store) -> tuple[CoilRecord, Where]:
    """Only an inspection that the store knows goes on to name a file."""
    where = msgspec.convert(request.path_params, Where, strict=False)
    return CoilRecord(store, store.inspection(where.inspection)), where


def _listed(store: Store, inspection: Inspection) -> dict[str, Any]:
    coil = CoilRecord(store, inspection)
    return msgspec.structs.asdict(inspection) | {"scale": coil.scale, "grade": coil.grade, "reasons": coil.reasons}


def _described(store: Store, inspection: Inspection) -> dict[str, Any]:
    return _listed(store, inspection) | {"gaps": store.gaps(inspection), "sides": store.sides(inspection)}


def _spooled(chunks: Iterable[bytes]) -> IO[bytes]:
    file = tempfile.TemporaryFile()  # noqa: SIM115
    file.writelines(chunks)
    return file


def _download(file: IO[bytes], media_type: str, disposition: str, name: str) -> Response:
    def chunks() -> Iterator[bytes]:
        with file:
            file.seek(0)
            yield from iter(lambda: file.read(1 << 20), b"")

    headers = {"Content-Disposition": f'{disposition}; filename="{name}"', "Content-Security-Policy": REPORT_POLICY}
    return StreamingResponse(chunks(), headers=headers, media_type=media_type)
