"""The console's addresses."""

from collections.abc import Callable
from pathlib import Path

import msgspec
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from stripscan.pipeline.errors import UserError
from stripscan.tools.console.api import Api
from stripscan.tools.console.pulse import Pulses
from stripscan.tools.store.store import NotFound, Store, reading

Handler = Callable[[Request, Store], object]


def build_app(folder: Path, pulses: Pulses) -> Starlette:
    api = Api(folder, pulses)
    routes: list[tuple[str, str, Handler]] = [
        ("GET", "live", api.live),
        ("GET", "preview", api.preview),
        ("POST", "acknowledge", api.acknowledge),
        ("GET", "coils", api.coils),
        ("GET", "coils/{inspection}", api.coil),
        ("GET", "coils/{inspection}/report.{suffix}", api.report),
        ("GET", "coils/{inspection}/defects", api.defects),
        ("GET", "coils/{inspection}/defects/{number}", api.defect),
        ("GET", "coils/{inspection}/defects/{number}/{panel}.png", api.picture),
        ("POST", "coils/{inspection}/defects/{number}/review", api.review),
        ("GET", "reviews", api.reviews),
        ("POST", "export", api.export),
        ("GET", "export.zip", api.export_zip),
    ]
    pages = Mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True, follow_symlink=True))
    return Starlette(routes=[*(_route(folder, *route) for route in routes), pages])


def _route(folder: Path, method: str, path: str, handler: Handler) -> Route:
    def answer(request: Request) -> Response:
        try:
            with reading(folder) as store:
                result = handler(request, store)
        except (UserError, msgspec.DecodeError, UnicodeDecodeError) as error:
            return _json({"error": str(error)}, 404 if isinstance(error, NotFound) else 400)
        except OSError as error:
            return _json({"error": f"cannot use the store ({error}); check its disk"}, 503)
        return result if isinstance(result, Response) else _json(result)

    async def endpoint(request: Request) -> Response:
        request.state.body = await request.body() if method == "POST" else b""
        return await run_in_threadpool(answer, request)

    return Route(f"/api/{path}", endpoint, methods=[method])


def _json(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, {"Cache-Control": "no-store"}, "application/json")
