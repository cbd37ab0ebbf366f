"""A report's forms, by suffix, each with its media type."""

from stripscan.tools.report.data import as_csv, as_json
from stripscan.tools.report.page import as_html

FORMATS = {"html": (as_html, "text/html"), "csv": (as_csv, "text/csv"), "json": (as_json, "application/json")}
