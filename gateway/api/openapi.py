"""The OpenAPI 3.1 document, made from the endpoints and their models."""

import json
from collections.abc import Sequence
from functools import cache
from typing import Any

from pydantic.json_schema import JsonSchemaMode, models_json_schema

from gateway.api.endpoint import ROOT, Endpoint
from gateway.api.models import VERSION, BareFailure, Failure, Reply
from gateway.api.routes import ENDPOINTS
from gateway.api.routes.uploads import GRANT_PATH, PackStored

_Json = dict[str, Any]
_Use = tuple[Any, JsonSchemaMode]  # a model, and the direction it is used in
_References = dict[_Use, _Json]


@cache
def document() -> bytes:
    replies = [
        Failure,
        BareFailure,
        PackStored,
        *(reply for each in ENDPOINTS for reply in each.replies),
    ]
    uses: list[_Use] = [(reply, "serialization") for reply in replies]
    uses += [(each.body, "validation") for each in ENDPOINTS if each.body]
    references, schemas = models_json_schema(uses, ref_template="#/components/schemas/{model}")
    paths: dict[str, _Json] = {}
    for each in ENDPOINTS:
        paths.setdefault(ROOT + each.path, {})[each.method.lower()] = _operation(each, references)
    paths[ROOT + GRANT_PATH] = {"put": _redemption(references)}
    bearer = {"type": "http", "scheme": "bearer"}
    return json.dumps(
        {
            "openapi": "3.1.0",
            "info": {"title": "Sitegate", "version": VERSION},
            "paths": paths,
            "components": {"schemas": schemas["$defs"], "securitySchemes": {"token": bearer}},
        }
    ).encode()


def _operation(endpoint: Endpoint, references: _References) -> _Json:
    params = endpoint.params.model_json_schema()
    operation: _Json = {
        "operationId": endpoint.handler.__name__,
        "description": endpoint.description,
        "security": [{"token": [endpoint.scope]}] if endpoint.scope else [],
        "parameters": [
            {
                "name": endpoint.params.in_headers.get(name, name),
                "in": _place_of(name, endpoint),
                "required": name in params.get("required", ()),
                "description": schema.get("description", ""),
                "schema": schema.get("anyOf", [schema])[0],  # a query has no null
            }
            for name, schema in params["properties"].items()
        ],
        "responses": _responses(endpoint.replies, references),
    }
    if endpoint.contract:
        operation["responses"]["4XX"] = _response([BareFailure, Failure], references)
    if body := endpoint.body:
        operation["requestBody"] = {
            "required": any(field.is_required() for field in body.model_fields.values()),
            "content": {"application/json": {"schema": references[body, "validation"]}},
        }
    return operation


def _place_of(name: str, endpoint: Endpoint) -> str:
    if name in endpoint.params.in_headers:
        return "header"
    return "path" if f"{{{name}}}" in endpoint.path else "query"


def _redemption(references: _References) -> _Json:
    return {
        "operationId": "upload_file",
        "description": "Upload one pack of a manifest to the `href` of its grant.",
        "security": [],
        "parameters": [
            {"name": "grant", "in": "path", "required": True, "schema": {"type": "string"}}
        ],
        "requestBody": {"content": {"application/octet-stream": {}}},
        "responses": _responses([PackStored], references),
    }


def _responses(replies: Sequence[type[Reply]], references: _References) -> _Json:
    by_status: dict[str, list[type[Reply]]] = {}
    for reply in replies:
        # Any refusal may share its status with a reply that has more to say.
        by_status.setdefault(str(reply.status), [Failure] if reply.status >= 400 else [])
        by_status[str(reply.status)].append(reply)
    by_status |= {"4XX": [Failure], "5XX": [Failure]}
    return {status: _response(models, references) for status, models in by_status.items()}


def _response(models: Sequence[type[Reply]], references: _References) -> _Json:
    schemas = [references[model, "serialization"] for model in models]
    schema = schemas[0] if len(schemas) == 1 else {"oneOf": schemas}
    return {
        "description": " Or: ".join(model.__doc__ or "" for model in models),
        "content": {"application/json": {"schema": schema}},
    }
