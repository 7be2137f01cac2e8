"""Logs, as a line of JSON each. They never hold a feature's value, and so never an exception's message."""

import logging
import sys
import traceback
from typing import Any

import structlog

log = structlog.get_logger()


def configure() -> None:
    """Also takes over what BentoML and uvicorn log."""
    common: list[Any] = [structlog.stdlib.add_log_level, structlog.processors.TimeStamper("iso")]
    structlog.configure(
        [*common, structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        logger_factory=lambda *_: logging.getLogger("shadowserve"),
    )
    steps: list[Any] = [
        structlog.stdlib.ProcessorFormatter.remove_processors_meta,
        structlog.processors.format_exc_info,
        structlog.processors.JSONRenderer(),
    ]
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(processors=steps, foreign_pre_chain=common))
    logging.root.handlers = [handler]
    for name in ("bentoml", "uvicorn", "uvicorn.error", "circus", "shadowserve"):
        logger = logging.getLogger(name)
        logger.handlers, logger.propagate = [], True
        logger.setLevel(logging.INFO if name == "shadowserve" else logging.WARNING)


def log_crash(event: str, error: BaseException, **context: object) -> None:
    places = [f"{frame.filename}:{frame.lineno}" for frame in traceback.extract_tb(error.__traceback__)]
    log.error(event, exception=type(error).__name__, where=places[-6:], **context)
