"""The daemon's log: two files of bounded size."""

import logging
import os
from logging.handlers import RotatingFileHandler

from realm.text import printable

MAX_BYTES = 1 << 20


class _RotatingFile(RotatingFileHandler):
    def format(self, record: logging.LogRecord) -> str:
        return "\n  ".join(map(printable, super().format(record)[:16384].split("\n")))

    def doRollover(self) -> None:
        super().doRollover()
        # Whatever a library prints lands in the current file too.
        assert self.stream
        for fd in (1, 2):
            os.dup2(self.stream.fileno(), fd)

    def handleError(self, record: logging.LogRecord) -> None:
        """Drop the line: with the disk full there is nowhere to say so."""


def log_to(path: str) -> None:
    logging.basicConfig(
        level=logging.INFO,
        format="%(asctime)s %(levelname)s %(name)s: %(message)s",
        handlers=[_RotatingFile(path, maxBytes=MAX_BYTES, backupCount=1, encoding="utf-8")],
    )
    logging.captureWarnings(True)
    # It logs every request, and a bridge makes one every few seconds.
    logging.getLogger("httpx").setLevel(logging.WARNING)
