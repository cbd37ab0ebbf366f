"""Decides which requests reach the console, and sets the headers that keep a browser strict with the answers."""

import base64
from collections.abc import Iterable

import anyio
from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stripscan.stages.publish.endpoints import is_loopback
from stripscan.tools.console.logins import Logins

MAX_BODY_BYTES = 65536
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-cache",
}


class Guard:
    """``names`` are what this console may be called, besides loopback and the address that was connected to."""

    def __init__(self, app: ASGIApp, names: Iterable[str], logins: Logins | None) -> None:
        self._app, self._names, self._logins = app, {name.lower() for name in names}, logins
        self._proving = anyio.CapacityLimiter(1)  # so that wrong passwords cannot use up the threads

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_strictly(message: Message) -> None:
            if message["type"] == "http.response.start":
                for name, value in HEADERS.items():
                    MutableHeaders(scope=message).setdefault(name, value)
            await send(message)

        headers = Headers(scope=scope)
        refusal = self._check_sender(scope, headers) or await self._check_login(scope, headers)
        await (refusal or self._app)(scope, receive, send_strictly)

    def _check_sender(self, scope: Scope, headers: Headers) -> Response | None:
        host = headers.get("host", "").lower()
        name = (host if host.endswith("]") or ":" not in host else host.rpartition(":")[0]).strip("[]")
        # A page from elsewhere can point its own name at this address, but cannot change the Host that it sends.
        if not (is_loopback(name) or name in self._names or name == scope["server"][0].removeprefix("::ffff:")):
            return PlainTextResponse("This console does not go by that name; add it with --allow-host.", 403)
        own_origin = headers.get("origin", f"http://{host}").lower() in (f"http://{host}", f"https://{host}")
        own_site = headers.get("sec-fetch-site", "none") in ("none", "same-origin") or scope["path"] == "/"
        if not (own_origin and own_site):
            return PlainTextResponse("Requests from other sites are refused.", 403)
        if scope["method"] not in ("GET", "HEAD"):
            if not headers.get("content-type", "").startswith("application/json"):  # which no form can send
                return PlainTextResponse("Send application/json.", 415)
            if "transfer-encoding" in headers or int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
                return PlainTextResponse(f"Send a Content-Length of at most {MAX_BODY_BYTES}.", 413)
        return None

    async def _check_login(self, scope: Scope, headers: Headers) -> Response | None:
        scope["user"] = None
        if self._logins is None:
            return None
        if (given := _credentials(headers)) and (
            self._logins.knows(*given)
            or await anyio.to_thread.run_sync(self._logins.prove, *given, limiter=self._proving)
        ):
            scope["user"] = given[0]
            return None
        return PlainTextResponse("Log in.", 401, {"WWW-Authenticate": 'Basic realm="stripscan", charset="UTF-8"'})


def _credentials(headers: Headers) -> tuple[str, str] | None:
    scheme, _, encoded = headers.get("authorization", "").partition(" ")
    try:
        user, _, password = base64.b64decode(encoded, validate=True).decode().partition(":")
    except ValueError:
        return None
    return (user, password) if scheme.lower() == "basic" else None
