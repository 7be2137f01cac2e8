"""The OpenAPI document, with each endpoint's own fields."""

from collections.abc import Callable, Sequence
from typing import Any

from shadowserve.models.candidates import MOST_CANDIDATES, field_name
from shadowserve.models.inputs import Input
from shadowserve.services.gateway import limits
from shadowserve.services.gateway.endpoint import Endpoint

type Schema = dict[str, Any]

_TEXT, _NUMBER, _COUNT = {"type": "string"}, {"type": "number"}, {"type": "integer", "minimum": 0}
_ID = {"type": ["string", "number", "null"], "maxLength": limits.ID_CHARACTERS, "description": "Kept as exact text."}
_TIME = {"type": ["string", "null"], "format": "date-time", "description": "The event's time; UTC if it has no zone."}
_STATUSES = {
    400: "Bad JSON",
    401: "No valid key",
    403: "The wrong right",
    404: "Unknown endpoint",
    413: "Too large",
    422: "A bad row, or no result",
    503: "Overload, or no journal",
}


def _object(required: Schema, optional: Schema | None = None) -> Schema:
    return {"type": "object", "properties": required | (optional or {}), "required": list(required)}


def _array(items: Schema, **more: object) -> Schema:
    return {"type": "array", "items": items, **more}


def _named(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def _content(schema: Schema) -> Schema:
    return {"content": {"application/json": {"schema": schema}}}


def _operation(name: str, summary: str, reply: Schema, body: Schema | None = None) -> Schema:
    responses = {"200": {"description": "Answered"} | _content(reply)}
    responses |= {str(status): {"description": text} | _content(_named("Error")) for status, text in _STATUSES.items()}
    operation = {"operationId": name, "summary": summary, "responses": responses}
    return (
        {"get": operation}
        if body is None
        else {"post": operation | {"requestBody": {"required": True} | _content(body)}}
    )


def _input(spec: Input) -> Schema:
    schema: Schema = {"type": "string" if spec.type in ("text", "image") else "boolean"}
    if spec.type in ("number", "tensor"):
        schema = _NUMBER
        for size in reversed(spec.shape or ()):
            schema = _array(schema, **({} if size is None else {"minItems": size, "maxItems": size}))
    if spec.type == "image":
        schema["contentEncoding"] = "base64"
    return (
        schema
        | ({"type": [schema["type"], "null"]} if spec.optional else {})
        | ({"examples": spec.categories[:20]} if spec.categories else {})
    )


def _features(inputs: Sequence[Input], name: Callable[[str], str] = str) -> Schema:
    return _object(
        *({name(spec.name): _input(spec) for spec in inputs if spec.optional == wanted} for wanted in (False, True))
    )


def _schemas(endpoint: Endpoint) -> Schema:
    record = endpoint.record
    nullable = {"type": ["number", "null"]}
    row = {"features": _features(endpoint.inputs)}
    prediction: Schema = {"type": "string", "enum": record.classes} if record.classes else _NUMBER
    label = prediction
    extras: Schema = {"reasons": _array(_TEXT)}
    if record.task == "multiclass":
        extras |= {"score": nullable, "probabilities": _object(dict.fromkeys(record.classes, _NUMBER))}
    scores = {"score": nullable, "threshold": nullable} if record.task in ("binary", "matching") else {}
    if record.has_candidates:
        subject, candidate = (
            _features([one for one in endpoint.inputs if one.name.startswith("subject.") == is_subject], field_name)
            for is_subject in (True, False)
        )
        candidates = _array(_object({"id": _TEXT, "features": candidate}), maxItems=MOST_CANDIDATES)
        row, label, prediction = {"features": subject, "candidates": candidates}, _TEXT, _TEXT
    if record.task == "ranking":
        scores = {"results": _array(_object({"id": _TEXT, "score": _NUMBER}))}
        label = _array(_TEXT)
    return {
        f"{endpoint.name}.Row": _object(row, {"id": _ID, "time": _TIME}),
        f"{endpoint.name}.Answer": _object({"id": _TEXT, "prediction": prediction, "model": _TEXT} | scores, extras),
        f"{endpoint.name}.Label": _object({"id": _ID, "label": label}, {"time": _TIME}),
    }


def _paths(name: str) -> Schema:
    row, answer, label = (_named(f"{name}.{part}") for part in ("Row", "Answer", "Label"))
    rows = _object({"rows": _array(row, maxItems=limits.ROWS)})
    results = _object({"results": _array({"anyOf": [answer, _named("Error")]})})
    counts = _object(dict.fromkeys(("joined", "unchanged", "not_in_log", "without_id", "blank", "conflicting"), _COUNT))
    labels = _object({"labels": _array(label, maxItems=limits.ROWS)}, {"source": _TEXT})
    tensors = _array(_named("Tensor"), minItems=1)
    return {
        f"/v1/endpoints/{name}": _operation(f"{name}.describe", "The release and its inputs", {"type": "object"}),
        f"/v1/endpoints/{name}/predict": _operation(
            f"{name}.predict", "Score a row or a batch", {"anyOf": [answer, results]}, {"anyOf": [row, rows]}
        ),
        f"/v1/endpoints/{name}/labels": _operation(f"{name}.labels", "Record outcomes", counts, labels),
        f"/v2/models/{name}": _operation(f"{name}.metadata", "Open Inference Protocol: metadata", {"type": "object"}),
        f"/v2/models/{name}/infer": _operation(
            f"{name}.infer",
            "Open Inference Protocol: score rows",
            _object({"model_name": _TEXT, "model_version": _TEXT, "id": _TEXT, "outputs": tensors}),
            _object({"inputs": tensors}, {"id": _TEXT, "outputs": _array(_object({"name": _TEXT}))}),
        ),
    }


def document(endpoints: Sequence[Endpoint], version: object, has_keys: bool) -> Schema:
    paths = {
        "/v1/endpoints": _operation("endpoints", "All endpoints", _object({"endpoints": _array({"type": "object"})}))
    }
    for probe in ("livez", "readyz"):
        paths[f"/{probe}"] = _operation(probe, "Always open", {"type": "object"})
        paths[f"/{probe}"]["get"]["security"] = []
    schemas = {
        "Error": _object(
            {"error": _TEXT},
            {"id": {"type": ["string", "null"]}, "fields": _array(_object({"field": _TEXT, "problem": _TEXT}))},
        ),
        "Tensor": _object({"name": _TEXT, "shape": _array(_COUNT), "datatype": _TEXT, "data": _array({})}),
    }
    for endpoint in endpoints:
        paths |= _paths(endpoint.name)
        schemas |= _schemas(endpoint)
    return {
        "openapi": "3.1.0",
        "info": {"title": "Shadowserve", "version": version},
        "paths": paths,
        "components": {"schemas": schemas, "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}},
        "security": [{"key": []}] if has_keys else [],
    }
