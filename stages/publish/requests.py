"""What a client may ask on the control socket, and the reply."""

from typing import Annotated

from msgspec import Meta, Struct

MAX_REQUEST_BYTES = 65536
PAGE = 500
ONLOOKER = b"heart"  # a subscription that gets the heartbeats, but is no subscriber to wait for


class Request(Struct, tag_field="type", forbid_unknown_fields=True):
    pass


class CatchUp(Request, tag="catch_up"):
    """Ask for the next page of events. Each follows the reply in a frame of its own."""

    after: Annotated[int, Meta(ge=0, le=2**62, description="The last `seq` already seen.")]


class StartCoil(Request, tag="coil_start"):
    """End the open coil and start this one at the next row."""

    coil: Annotated[str, Meta(min_length=1, max_length=200)]
    recipe: Annotated[str | None, Meta(description="A file's stem in `output.recipes`; null keeps the last.")] = None
    line_speed_m_s: Annotated[
        Annotated[float, Meta(ge=0.001, le=100)] | None,
        Meta(description="Gives this coil's scale along the strip, if the rows come at a fixed rate."),
    ] = None


class EndCoil(Request, tag="coil_end"):
    """End the open coil. The rows that follow go to an unnamed one."""


AnyRequest = CatchUp | StartCoil | EndCoil


class Reply(Struct):
    """The first frame of every answer."""

    ok: bool
    stream: str
    seq: Annotated[int, Meta(description="The last one published.")]
    error: str | None = None
