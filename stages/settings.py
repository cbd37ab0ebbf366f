"""The base of every config section. Each section stands beside the code that it sets."""

from typing import Annotated

import msgspec

Positive = Annotated[float, msgspec.Meta(gt=0)]


class Settings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A config section. Every field has a default, and a ``Meta(description=...)`` for the config reference."""
