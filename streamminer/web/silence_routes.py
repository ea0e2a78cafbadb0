"""The routes that create and expire silences. They are the API's only writes."""

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from streamminer.model.errors import SettingsError
from streamminer.model.silences import SilenceRequest
from streamminer.runtime.silences import SilenceRegistry
from streamminer.web.query_parameters import QueryParameters, parse_query_parameters
from streamminer.web.routes import create_json_response

MAX_BODY_BYTES = 65_536
MAX_ID_DIGITS = 18


def create_silence_routes(registry: SilenceRegistry) -> list[Route]:
    async def add_silence(request: Request) -> Response:
        parse_query_parameters(request, QueryParameters)
        silence_request = await _read_silence_request(request)
        try:
            silence = await run_in_threadpool(registry.add_silence, silence_request)
        except SettingsError as error:
            raise HTTPException(400, str(error)) from None
        return create_json_response(silence, 201)

    def expire_silence(request: Request) -> Response:
        parse_query_parameters(request, QueryParameters)
        text = request.path_params["id"]
        if not (text.isascii() and text.isdigit() and len(text) <= MAX_ID_DIGITS):
            raise HTTPException(404, f"There is no silence {text[:50]!r}.")
        try:
            [silence] = registry.expire_silences([int(text)])
        except SettingsError as error:
            raise HTTPException(404, str(error)) from None
        return create_json_response(silence)

    return [
        Route("/api/silences", add_silence, methods=["POST"]),
        Route("/api/silences/{id}", expire_silence, methods=["DELETE"]),
    ]


async def _read_silence_request(request: Request) -> SilenceRequest:
    """Require JSON, which no HTML form can send, and no other origin without a CORS preflight."""
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if media_type != "application/json":
        raise HTTPException(415, "Send the silence with 'Content-Type: application/json'.")
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_BODY_BYTES:
                raise HTTPException(413, f"The body is over the limit of {MAX_BODY_BYTES:,} bytes.")
        return msgspec.json.decode(body, type=SilenceRequest)
    except ClientDisconnect:
        raise HTTPException(400, "The body is incomplete.") from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise HTTPException(400, f"Invalid silence: {error}.") from None
