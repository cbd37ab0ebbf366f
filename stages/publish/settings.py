"""Where results go."""

from typing import Annotated

from msgspec import Meta

from stripscan.stages.settings import Settings

DEFAULT_ENDPOINT = "tcp://127.0.0.1:5555"
DEFAULT_CONSOLE = "127.0.0.1:8555"


class OutputSettings(Settings, frozen=True):
    """Events, the summary and metrics."""

    bind: Annotated[str, Meta(description="Where events are published; empty turns ZeroMQ off.")] = DEFAULT_ENDPOINT
    control: Annotated[
        str | None,
        Meta(description="Where catch-up and commands are served; by default a free port, named in each heartbeat."),
    ] = None
    keys: Annotated[
        str | None,
        Meta(description="A folder from `stripscan keys`. With it, both sockets admit only the clients it lists."),
    ] = None
    recipes: Annotated[str | None, Meta(description="A folder of recipes that a command may name.")] = None
    wait_for_subscriber: Annotated[bool, Meta(description="Read nothing until someone has subscribed.")] = False
    events: Annotated[str | None, Meta(description="A JSON Lines file of the events; `-` is standard output.")] = None
    summary: Annotated[str | None, Meta(description="A JSON file of the run's totals and latencies.")] = None
    metrics: Annotated[str | None, Meta(description="`PORT` or `HOST:PORT` on which to serve Prometheus.")] = None
    console: Annotated[str | None, Meta(description="`PORT` or `HOST:PORT` on which to serve the console.")] = None
    console_hosts: Annotated[
        tuple[str, ...], Meta(description="Other names that the console goes by; with any, it needs a login.")
    ] = ()
    console_certificate: Annotated[
        str | None, Meta(description="A PEM file of a certificate and its key; the console then serves HTTPS.")
    ] = None


class StoreSettings(Settings, frozen=True):
    """The store of coils, defects, gaps, crops and recordings."""

    dir: Annotated[
        str | None, Meta(description="Its folder. If unset, a camera stores per user and a replay keeps nothing.")
    ] = None
    crops: Annotated[bool, Meta(description="Keep a picture of each defect.")] = True
    max_mb: Annotated[int, Meta(ge=0, description="Past this size, the oldest recordings and crops go.")] = 50_000
    min_free_mb: Annotated[int, Meta(ge=0, description="They also go to keep this much of the disk free.")] = 1000
    reserve_mb: Annotated[int, Meta(ge=0, description="Space held back for events, for when the disk fills.")] = 32
    keep_records_days: Annotated[
        Annotated[float, Meta(gt=0)] | None, Meta(description="Delete unprotected coils this old; by default never.")
    ] = None
