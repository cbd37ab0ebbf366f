"""Events and names as lines of a terminal."""

from typing import Any


def printable(text: str) -> str:
    """A coil ID must not be able to move the cursor or forge a line."""
    return text if text.isprintable() else repr(text)


def describe(event: dict[str, Any]) -> str:
    """An event in one line."""
    kind = event["type"]
    if kind == "heartbeat":
        return "healthy" if event["healthy"] else f"FAULT {', '.join(event['faults'])}"
    if kind == "missed":
        return f"MISSED events {event['first']} to {event['last']}"
    if kind == "coil_start":
        return f"coil {printable(event['coil'])} starts"
    if kind == "coil_end":
        ending = "was interrupted" if event["interrupted"] else "ends"
        counts = f"{event['defects']} defects, {event['coverage']:.2%} of {event['rows_total']} rows inspected"
        return f"coil {printable(event['coil'])} {ending}: {counts}"
    where = "rows {}–{}, cols {}–{}".format(*event["rows"], *event["cols"])
    if event.get("side"):
        where += f", {event['side']} side ({printable(', '.join(event['lanes']))})"
    if event["rows_mm"]:
        where = f"{event['rows_mm'][0] / 1000:.3f} m, {where}"
    if kind == "gap":
        return f"gap {'open' if event['open'] else 'ended'} ({event['cause']}) at {where}"
    if kind == "periodic":
        return f"periodic mark every {event['period_rows']:.0f} rows at {where}"
    what = " ".join(filter(None, [event["severity"], event["class"], event["degraded"] and "(degraded)"]))
    return (
        f"{kind} {event['id']} {printable(what)} at {where}, {event['area_px']} px, contrast {event['contrast']:+.0%}"
    )
