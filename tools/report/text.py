"""Keeps users' text as text where it could be taken for something else."""

import re

_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r\n]")


def cell(text: str | None) -> str:
    """For a CSV file. A spreadsheet shows what follows an apostrophe, and does not run it."""
    return f"'{text}" if text and _FORMULA.match(text) else text or ""


def file_stem(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]+", "-", text)[:80].strip("-") or "coil"
