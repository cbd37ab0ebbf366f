"""A user and password, from a file or the environment. No message here repeats either."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from stripscan.pipeline.errors import UserError
from stripscan.stages.text import read_text

MAX_CHARACTERS = 16_384  # some brokers take a long token as the password


@dataclass(frozen=True)
class Login:
    user: str = field(repr=False)
    password: str = field(repr=False)


def read_login(section: str, file: str | None) -> Login | None:
    """The login of the config section `plc` or `mqtt`, if it has one."""
    origin = f"{section}.credentials" if file else f"STRIPSCAN_{section.upper()}_LOGIN"
    if file:
        # Not even the path is shown, as it may be a password in the wrong place.
        text = read_text(Path(file), f"the USER:PASSWORD file of {origin}")
    elif not (text := os.environ.get(origin, "")):
        return None
    user, _, password = text.strip().partition(":")
    if not (user and password and (user + password).isprintable()) or len(text) > MAX_CHARACTERS:
        raise UserError(f"{origin} is not a login; it must hold one line, USER:PASSWORD")
    return Login(user, password)
