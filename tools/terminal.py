"""What a person sees of a run in the terminal: its live view and its closing line."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from msgspec import to_builtins

from stripscan.stages.recipe import SEVERITIES
from stripscan.tools.event_text import describe, printable

if TYPE_CHECKING:
    from rich.console import RenderableType

    from stripscan.tools.session import Session

STYLES = {"minor": "", "major": "yellow", "critical": "bold red"}


def closing_line(session: "Session") -> str:
    summary = session.summary()
    line = "{defects} defects; {rows_inspected} of {rows_total} rows inspected in {seconds:.2f} s".format(**summary)
    causes = "; ".join(f"{cause}: {detail}" if detail else cause for cause, detail in session.tally.gap_causes.items())
    notes = {
        f"{summary['rows_uninspected']} rows not inspected ({causes})": summary["gaps"],
        f"{summary['rows_degraded']} rows degraded": summary["rows_degraded"],
        f"faults: {', '.join(sorted(session.tally.coil_faults))}": session.tally.coil_faults,
    }
    return "; ".join([line, *(note for note, applies in notes.items() if applies)])


@contextmanager
def live_view(session: "Session") -> Iterator[None]:
    """Shown on standard error, if that is a terminal and events are not going to it."""
    if not sys.stderr.isatty() or (session.config.output.events == "-" and sys.stdout.isatty()):
        yield
        return
    from rich.console import Console
    from rich.live import Live

    with Live(
        get_renderable=lambda: _render(session),
        console=Console(stderr=True),
        refresh_per_second=2,
        redirect_stdout=False,
        redirect_stderr=False,
    ):
        yield


def _render(session: "Session") -> "RenderableType":
    from rich.console import Group
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    tally, started_s = session.tally, session.control.started_s
    if started_s is None:
        return Text("Waiting for a subscriber…" if not session.control.may_start() else "")
    totals, coil = tally.totals(), tally.coil
    elapsed_s = max(1e-3, time.monotonic() - started_s if coil else session.summary()["seconds"])
    rate = f"{totals['rows_total'] / elapsed_s:,.0f} rows/s, {totals['tiles'] / elapsed_s:,.0f} tiles/s"
    faults = session.faults
    head = Text.assemble(
        (f"{printable(coil.coil)}  " if coil else "", "bold"),
        f"{totals['rows_total']:,} rows, {totals['rows_uninspected']:,} uninspected; {rate}  ",
        (", ".join(faults), "bold red") if faults else ("healthy", "green"),
    )
    lines: list[RenderableType] = [head]
    if tally.rows_expected:
        done = coil.rows_total if coil else totals["rows_total"]
        lines += [ProgressBar(total=tally.rows_expected, completed=done, width=72), Text()]
    table = Table(box=None, header_style="bold")
    table.add_column("stage")
    for title in "p50 ms", "p99 ms", "wait p99", "blocked p99", "queue", "busy":
        table.add_column(title, justify="right")
    for name, stage in session.control.metrics.summary().items():
        times = (f"{stage[key]:.2f}" for key in ("p50_ms", "p99_ms", "wait_p99_ms", "blocked_p99_ms"))
        style = "bold" if name == session.control.metrics.busiest else ""
        table.add_row(name, *times, str(stage["queue"]), f"{stage['busy_s'] / elapsed_s:.0%}", style=style)
    counts = ", ".join(f"{tally.by_severity[severity]:,} {severity}" for severity in reversed(SEVERITIES))
    lines += [table, Text(f"Defects: {counts}", "bold")]
    for severity in reversed(SEVERITIES):
        latest = to_builtins(list(tally.latest[severity]))
        lines += [Text(describe(event), STYLES[severity], no_wrap=True) for event in latest]
    return Group(*lines)
