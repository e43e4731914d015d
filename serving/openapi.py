"""The OpenAPI description of the server, for the model that it now holds."""

from dataclasses import fields
from typing import Any

from pydantic import TypeAdapter, create_model

from gramshard.inference.classifier import BaseClassifier
from gramshard.runtime.versions import installed_version
from gramshard.serving.settings import BODY_TIMEOUT_SECONDS, ServeSettings

_Error = create_model("Error", detail=str)
_Health = create_model("Health", status=str, model_version=str)


def describe(
    settings: ServeSettings, request: TypeAdapter[Any], classifier: BaseClassifier
) -> dict[str, Any]:
    """Return the OpenAPI 3.1 document."""
    predictions = list[classifier.prediction_type]  # type: ignore[name-defined]
    answers = [create_model("PredictResponse", predictions=predictions), _Error, _Health]
    _, schemas = TypeAdapter.json_schemas(
        [(at, "validation", x) for at, x in enumerate([request, *map(TypeAdapter, answers)])],
        ref_template="#/components/schemas/{model}",
    )
    for unset in (x.name for x in fields(classifier.prediction_type) if not x.init):
        schemas["$defs"][classifier.prediction_type.__name__]["properties"].pop(unset, None)
    health = {"200": _body("The server is answering, with this version of the model.", "Health")}
    metrics = {"200": {"description": "Prometheus's text format.", "content": {"text/plain": {}}}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "gramshard", "version": installed_version("gramshard")},
        "paths": {
            "/predict": {"post": _predict(settings, classifier)},
            "/health": {"get": {"summary": "Check the server.", "responses": health}},
            "/metrics": {"get": {"summary": "Read all workers' metrics.", "responses": metrics}},
        },
        "components": {"schemas": schemas["$defs"]},
    }


def _predict(settings: ServeSettings, classifier: BaseClassifier) -> dict[str, Any]:
    errors = {
        "400": "The body is not JSON in UTF-8, or holds a lone surrogate.",
        "403": "The request is for another host, or comes from a page of another site.",
        "408": f"The body stopped for {BODY_TIMEOUT_SECONDS} seconds before its end.",
        "413": f"It has over {settings.max_body_bytes:,} bytes or {settings.max_texts:,} texts.",
        "422": "A key or a value is wrong, or does not suit the model.",
        "500": "The model failed on this request.",
        "503": "Too many requests are waiting.",
    }
    columns = len(classifier.columns.text) if classifier.columns else 1
    example = {"texts": [["a text"] * columns if columns > 1 else "a text"], "top_k": 1}
    return {
        "summary": "Classify texts.",
        "requestBody": {"required": True} | _body("The texts.", "PredictRequest", example=example),
        "responses": {"200": _body("A prediction for each text, in order.", "PredictResponse")}
        | {status: _body(meaning, "Error") for status, meaning in errors.items()},
    }


def _body(description: str, schema: str, **more: object) -> dict[str, Any]:
    content = {"schema": {"$ref": f"#/components/schemas/{schema}"}, **more}
    return {"description": description, "content": {"application/json": content}}
