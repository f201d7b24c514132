"""Where a command's progress and notes go."""

import logging
import sys


def log_to_stderr() -> None:
    logger = logging.getLogger("cyclecot")
    logger.handlers = [logging.StreamHandler(sys.stderr)]
    logger.setLevel(logging.INFO)
