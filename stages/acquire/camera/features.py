"""Reads and writes a camera's GenICam features."""

import math
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any

from genicam import genapi, gentl

from stripscan.pipeline.errors import UserError

Value = bool | int | float | str
DRIVER_ERRORS = (genapi.GenericException, gentl.GenericException)


def brief(error: Exception) -> str:
    """The driver's message on one line, without its place in the driver's source."""
    return " ".join(str(error).split(" : ")[0].split())


def read_feature(nodes: Any, name: str) -> Any:
    """The value of a feature, or None if this camera does not offer it."""
    try:
        return getattr(nodes, name).value
    except (AttributeError, *DRIVER_ERRORS):
        return None


def runs_free(nodes: Any) -> bool:
    """Whether the camera says that it waits for no trigger, in which case it never falls silent."""
    selected = read_feature(nodes, "TriggerSelector")
    if selected is None or not genapi.is_writable(nodes.TriggerSelector):
        return False
    modes = set()
    for trigger in (*nodes.TriggerSelector.symbolics, selected):  # the last puts the selector back
        nodes.TriggerSelector.value = trigger
        modes.add(read_feature(nodes, "TriggerMode"))
    return modes == {"Off"}


def write_features(nodes: Any, features: Iterable[tuple[str, Value]]) -> None:
    """Write in order, since one feature selects or unlocks another, and check that the camera took each value."""
    for name, value in features:
        if not nodes.has_node(name):
            near = get_close_matches(name, [node.node.name for node in nodes.nodes], 1)
            cure = f"did you mean {near[0]}?" if near else "see the camera's manual"
            raise UserError(f"camera.features: the camera has no feature {name}; {cure}")
        node = nodes.get_node(name)
        try:
            if isinstance(node, genapi.ICommand):
                if value:
                    node.execute()
                continue
            if isinstance(node, genapi.IEnumeration) and value not in node.symbolics:
                raise UserError(f"camera.features: {name} cannot be {value!r}; use one of {', '.join(node.symbolics)}")
            if genapi.is_writable(node) or node.value != value:
                node.value = float(value) if isinstance(node, genapi.IFloat) else value
            actual = node.value if genapi.is_readable(node) else value
        except (TypeError, ValueError, OverflowError, AttributeError):
            raise UserError(f"camera.features: {name} cannot be {value!r}; give a value of its type") from None
        except DRIVER_ERRORS as error:
            raise UserError(
                f"camera.features: the camera refused {name} = {value!r} ({brief(error)}); "
                "check the value, and the features that must come before it"
            ) from None
        # Cameras round a time or a rate to their clock.
        if not (math.isclose(actual, float(value), rel_tol=0.01) if isinstance(actual, float) else actual == value):
            raise UserError(f"camera.features: {name} reads {actual!r} after writing {value!r}; give a value it keeps")
