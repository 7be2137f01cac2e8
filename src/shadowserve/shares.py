"""Shares and errors as users write them."""

import re

from shadowserve.errors import DataError


def parse_share(text: str) -> float:
    """Such as 0.08 or 8%. A regression's error may be above 1."""
    if not (match := re.fullmatch(r"(\d*\.?\d+(?:e-?\d+)?) ?(%?)", text.strip())):
        raise DataError(f'A share is written like 0.9 or 90%, not "{text}".')
    return float(match[1]) / (100 if match[2] else 1)
