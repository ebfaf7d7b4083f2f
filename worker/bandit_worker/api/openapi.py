"""The API's description."""

from importlib.metadata import version
from typing import Any

import msgspec

from bandit_worker.api.bodies import MOST_BODY_BYTES, Problem, Queued, Ranked, RankRequest
from bandit_worker.events.messages import Click, Conversion, Impression

_POSTS = {
    "/rank": ("Order the candidates", RankRequest),
    "/impression": ("Write an impression to Kafka", Impression),
    "/click": ("Write a click to Kafka", Click),
    "/conversion": ("Write a conversion to Kafka", Conversion),
}
_GETS = {
    "/readyz": "200 once the ranking topic has been read",
    "/healthz": "200 while the process answers",
    "/metrics": "For Prometheus",
    "/openapi.json": "This description",
}
_PROBLEMS = {
    "400": "The body is not JSON, or cannot be used.",
    "401": "The token is missing or wrong.",
    "403": "A browser sent it, and no token is set.",
    "413": f"The body is over {MOST_BODY_BYTES:,} bytes.",
}


def description(has_token: bool) -> dict[str, Any]:
    types = [Ranked, Queued, Problem, *(body for _, body in _POSTS.values())]
    template = "#/components/schemas/{name}"
    references, schemas = msgspec.json.schema_components(types, ref_template=template)
    content: dict[type, Any] = {
        kind: {"content": {"application/json": {"schema": reference}}}
        for kind, reference in zip(types, references, strict=True)
    }

    def answer(text: str, kind: type = Problem) -> dict[str, Any]:
        return {"description": text, **content[kind]}

    ranked = {"200": answer("The list.", Ranked)}
    queued = {"202": answer("It is queued.", Queued), "503": answer("It cannot be queued.")}
    paths: dict[str, Any] = {
        path: {"get": {"summary": summary, "responses": {"200": {"description": "It is."}}}}
        for path, summary in _GETS.items()
    }
    paths["/readyz"]["get"]["responses"]["503"] = {"description": "Not yet."}
    for path, (summary, body) in _POSTS.items():
        problems = {status: answer(text) for status, text in _PROBLEMS.items()}
        paths[path] = {
            "post": {
                "operationId": path.removeprefix("/"),
                "summary": summary,
                "security": [{"token": []}] * has_token,
                "requestBody": {"required": True, **content[body]},
                "responses": (ranked if body is RankRequest else queued) | problems,
            }
        }
    token = {"token": {"type": "http", "scheme": "bearer"}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "bandit-worker", "version": version("bandit-worker")},
        "paths": paths,
        "components": {"schemas": schemas, "securitySchemes": token},
    }
