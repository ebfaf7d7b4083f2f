"""What every POST shares: who may send it, how large it may be, and how it is refused."""

import hmac
from collections.abc import Callable
from functools import cache
from http import HTTPStatus

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from bandit_worker.api import metrics
from bandit_worker.api.bodies import MOST_BODY_BYTES, Problem
from bandit_worker.errors import BanditError, Unavailable

_LONGEST_ERROR = 300
_counter = cache(metrics.requests.labels)


def post(path: str, handle: Callable[[bytes], msgspec.Struct], status: int, token: bytes) -> Route:
    async def endpoint(request: Request) -> Response:
        try:
            _require_access(request, token)
            response = json_response(handle(await _body(request)), status)
        except HTTPException as error:
            response = await refusal(request, error)
        except Unavailable as error:
            response = _problem(str(error), HTTPStatus.SERVICE_UNAVAILABLE)
        except (BanditError, msgspec.DecodeError, UnicodeDecodeError) as error:
            response = _problem(str(error), HTTPStatus.BAD_REQUEST)
        except RecursionError:
            response = _problem("the JSON is nested too deeply", HTTPStatus.BAD_REQUEST)
        _counter(path, int(response.status_code)).inc()
        return response

    return Route(path, endpoint, methods=["POST"])


def json_response(value: object, status: int = HTTPStatus.OK) -> Response:
    return Response(msgspec.json.encode(value), status, media_type="application/json")


async def refusal(_request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    response = _problem(error.detail, error.status_code)
    response.headers.update(error.headers or {})
    return response


def _problem(cause: str, status: int) -> Response:
    return json_response(Problem(cause[:_LONGEST_ERROR]), status)


def _require_access(request: Request, token: bytes) -> None:
    headers = dict(request.scope["headers"])
    if token:
        scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
        if not (hmac.compare_digest(given, token) and scheme.lower() == b"bearer"):
            cause = "send serve.token in the header Authorization: Bearer TOKEN"
            raise HTTPException(HTTPStatus.UNAUTHORIZED, cause, {"WWW-Authenticate": "Bearer"})
    elif b"origin" in headers:  # any web page could otherwise post clicks to loopback
        raise HTTPException(HTTPStatus.FORBIDDEN, "without serve.token, no browser may post here")


async def _body(request: Request) -> bytes:
    parts, size = [], 0
    try:
        async for part in request.stream():
            parts.append(part)
            if (size := size + len(part)) > MOST_BODY_BYTES:
                cause = f"the body is too large: the limit is {MOST_BODY_BYTES:,} bytes"
                raise HTTPException(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, cause)
    except ClientDisconnect:
        raise BanditError("the body ended early") from None
    return b"".join(parts)
