"""Text from outside: the one way in which a text file is read, and a file's name is shown."""

from pathlib import Path

from stripscan.pipeline.errors import UserError

MAX_CHARACTERS = 8 << 20  # the largest real file, a calibration of the widest sensor, takes under 1 MB


def read_text(path: Path, name: str = "") -> str:
    """UTF-8, with or without a byte-order mark, and with any line ends. A refusal calls the file ``name``, if given."""
    name = name or str(path)
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_CHARACTERS + 1)
    except OSError as error:
        raise UserError(f"cannot read {name} ({error.strerror}); check the path and its permissions") from None
    except UnicodeDecodeError:
        raise UserError(f"{name} is not UTF-8 text; save it as UTF-8") from None
    if len(text) > MAX_CHARACTERS:
        raise UserError(f"{name} is over {MAX_CHARACTERS >> 20} MB, too large for a text file; check the path")
    if "\0" in text:
        raise UserError(f"{name} holds zero bytes, so it is damaged or not UTF-8; restore it, or save it as UTF-8")
    if not text.strip():
        raise UserError(f"{name} is empty, as a failed save or copy leaves a file; restore it")
    return text


def as_text(name: str) -> str:
    """A file's name need not be UTF-8, but a message must be."""
    return name.encode(errors="replace").decode()
