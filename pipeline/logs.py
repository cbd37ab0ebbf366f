"""The log's format: lines for people, or JSON Lines for a log collector."""

import json
import logging
import os
from datetime import UTC, datetime

VARIABLE = "STRIPSCAN_LOG"  # in the environment, so that it holds before the config is read, and in every process


class JsonFormatter(logging.Formatter):
    """A record logged with ``extra={"fields": {...}}`` has those fields too."""

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")[:-6] + "Z",
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return json.dumps(entry)


def structured() -> bool:
    return os.environ.get(VARIABLE) == "json"


def configure() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter() if structured() else logging.Formatter("stripscan: %(message)s"))
    logging.basicConfig(handlers=[handler])
    logging.getLogger("stripscan").setLevel(logging.INFO)
