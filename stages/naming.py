"""The ID of a coil that nobody named."""

import re
from datetime import UTC, datetime


def unnamed_coil() -> str:
    """The time, in UTC."""
    return datetime.now(UTC).strftime("%Y%m%dT%H%M%S.%f")[:-3] + "Z"


def is_unnamed(coil: str) -> bool:
    return bool(re.fullmatch(r"\d{8}T\d{6}\.\d{3}Z", coil))
