"""Keeps users' text as text where it could be taken for something else."""

import re

# A spreadsheet set to another separator starts a cell after a semicolon, a tab or a line break, whatever the quotes.
_BEFORE_FORMULA = re.compile(r'(?:^|(?<=[;\t\r\n]))(?=[\s"]*[=+\-@＝＋－＠])|^(?=[\t\r\n])')


def cell(text: str | None) -> str:
    """For a CSV file. A spreadsheet shows what follows an apostrophe, and does not run it."""
    return _BEFORE_FORMULA.sub("'", text) if text else ""


def file_stem(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]+", "-", text)[:80].strip("-") or "coil"
