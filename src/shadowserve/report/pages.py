"""Renders templates into pages that need nothing else, and that can run no script but their own."""

import base64
import hashlib
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from typing import Any

import jinja2
import msgspec
from markupsafe import Markup

from shadowserve.report.terminal import number, safe
from shadowserve.report.wording import metric_title, segment_value, sentence


def _printable(value: object) -> object:
    return safe(value) if type(value) is str else value


def _data(document: object) -> Markup:
    """JSON that cannot end the script element that holds it."""
    return Markup(msgspec.json.encode(document).decode().replace("<", "\\u003c"))


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_printable,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "number": number,
        "metric": metric_title,
        "segment": segment_value,
        "sentence": sentence,
        "data": _data,
    }
    return environment


@cache
def _static(name: str) -> Markup:
    return Markup((files(__package__) / "static" / name).read_text(encoding="utf-8"))


def fragment(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(**values)


def page(template: str, scripts: Sequence[str], may_fetch: bool = False, **values: Any) -> str:
    texts = list(map(_static, scripts))
    hashes = [f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'" for text in texts]
    policy = (
        f"default-src 'none'; base-uri 'none'; img-src data:; style-src 'unsafe-inline'; script-src {' '.join(hashes)}"
    )
    policy += "; connect-src 'self'" if may_fetch else ""
    return fragment(template, style=_static("page.css"), scripts=texts, policy=policy, **values)
