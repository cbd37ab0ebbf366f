"""How a graph is run."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta


class RuntimeSettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Processes and flow control. None of this changes the defects found."""

    placement: Annotated[
        Literal["auto", "per-stage", "inline"] | tuple[tuple[str, ...], ...],
        Meta(
            description="`auto` puts neighbouring stateless stages in shared workers, `per-stage` gives every stage "
            "a process, and `inline` runs all in one. Or a list of lists of stage names."
        ),
    ] = "auto"
    workers: Annotated[
        int, Meta(ge=0, le=256, description="Copies of each stateless process; 0 suits the number of cores.")
    ] = 0
    transport: Annotated[
        Literal["shared-memory", "socket"], Meta(description="How pixels travel between processes.")
    ] = "shared-memory"
    buffer_mb: Annotated[int, Meta(ge=1, description="Most pixel data in flight; four bands always fit.")] = 128
    hang_s: Annotated[
        Annotated[float, Meta(gt=0)] | None,
        Meta(description="A process that makes no progress this long is restarted; 3 live and 30 in replay if unset."),
    ] = None
    delay_ms: Annotated[
        dict[str, Annotated[float, Meta(ge=0)]],
        Meta(description="Slows the named stages by this much a band, to rehearse overload."),
    ] = {}
