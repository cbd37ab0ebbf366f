"""Optional libraries."""

from importlib.util import find_spec

from stripscan.pipeline.errors import UserError


def require(module: str, extra: str, purpose: str) -> None:
    """Refuse in one line if the module is missing, without importing it."""
    if find_spec(module) is None:
        raise UserError(f"{purpose} needs the extra `{extra}`; in the source folder: pip install '.[{extra}]'")
