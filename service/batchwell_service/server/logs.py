"""The server's log, as plain text or JSON lines."""

import json
import logging
from datetime import UTC, datetime

from batchwell_service.settings import Settings


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(),
            "level": record.levelname.lower(),
            "message": record.getMessage().strip(),
        }
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry)


def configure_logging(settings: Settings, *, verbose: bool) -> None:
    handler = logging.StreamHandler()
    text_formatter = logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S")
    handler.setFormatter(JsonFormatter() if settings.log_json else text_formatter)
    handler.addFilter(_should_log_record)
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    logging.getLogger("batchwell").setLevel(logging.INFO if verbose else logging.WARNING)


def _should_log_record(record: logging.LogRecord) -> bool:
    """Drop uvicorn's errors about streams that a shutdown interrupts: their clients reconnect."""
    message = str(record.msg)
    return "without completing response" not in message and "graceful shutdown" not in message
