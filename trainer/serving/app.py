"""The HTTP side of `cyclecot serve`. It logs nothing of a request."""

import asyncio
import hmac
import json
import time
from collections.abc import AsyncIterator
from concurrent.futures import CancelledError, Future
from typing import Any

from fastapi import APIRouter, Depends, FastAPI, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse, Response, StreamingResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from ...model.errors import CycleCoTError
from .engine import BusyError, CycleCoTEngine, TooLongError
from .jobs import Reply
from .protocol import LARGEST_BODY, ChatRequest, Envelope, Refusal, event

BODY_SECONDS = 30  # a client that stalls would otherwise hold up the shutdown


def make_app(engine: CycleCoTEngine, key: str) -> FastAPI:
    """With a key, every path but /health asks for it."""

    async def check_key(request: Request) -> None:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if key and not (scheme.lower() == "bearer" and hmac.compare_digest(given.encode(), key.encode())):
            raise Refusal(401, "The API key is missing or wrong.", code="invalid_api_key")

    app, api = FastAPI(openapi_url=None), APIRouter(prefix="/v1", dependencies=[Depends(check_key)])
    about = {"object": "model", "created": int(time.time()), "owned_by": "cyclecot"}
    watchers: set[asyncio.Future] = set()  # the event loop holds its tasks only weakly

    @app.get("/health")
    async def health() -> Response:
        if engine.is_closed:
            raise Refusal(503, "The engine has stopped after a fault. See the server's log, and restart it.")
        return JSONResponse({"status": "ok", "requests": engine.unfinished})

    @api.get("/models")
    async def models() -> Response:
        return JSONResponse({"object": "list", "data": [{"id": name, **about} for name in engine.models]})

    @api.get("/models/{name:path}")
    async def model(name: str) -> Response:
        if name not in engine.models:
            raise Refusal(404, f"There is no model {name!r:.100}. See /v1/models.", "model", "model_not_found")
        return JSONResponse({"id": name, **about})

    @api.post("/chat/completions")
    async def chat(request: Request) -> Response:
        asked = ChatRequest.read(await _body(request))
        await model(asked.model)
        await health()
        envelope, loop = Envelope(asked), asyncio.get_running_loop()
        events: asyncio.Queue[str | None] = asyncio.Queue()  # None follows the last

        def send(item: str | None) -> None:
            loop.call_soon_threadsafe(events.put_nowait, item)

        listener = (lambda *piece: send(envelope.piece(*piece))) if asked.stream else None
        try:
            future = await run_in_threadpool(engine.submit, on_text=listener, **asked.settings())
        except Refusal:
            raise
        except BusyError as error:
            raise Refusal(429, str(error), code="rate_limit_exceeded") from None
        except TooLongError as error:
            raise Refusal(400, str(error), "messages", "context_length_exceeded") from None
        except CycleCoTError as error:
            raise Refusal(400, str(error)) from None
        future.add_done_callback(lambda _: send(None))
        watchers.add(watcher := asyncio.ensure_future(request.receive()))
        watcher.add_done_callback(watchers.discard)
        watcher.add_done_callback(lambda _: future.cancel())  # all that is left to receive is that the client has gone

        first = await events.get()
        reply = _result(future) if first is None else None  # a failure before any text still gets its status
        if reply and not asked.stream:
            return JSONResponse(envelope.whole(reply))
        return StreamingResponse(_stream(envelope, first, events, future), media_type="text/event-stream")

    async def refuse(request: Request, error: Any) -> Response:
        if isinstance(error, HTTPException):
            error = Refusal(error.status_code, f"{error.detail}. This server has POST /v1/chat/completions.")
        headers = {"Retry-After": "1"} if error.status == 429 else None
        return Response(json.dumps(error.body), error.status, headers, "application/json")

    app.include_router(api)
    for kind in (Refusal, HTTPException):
        app.add_exception_handler(kind, refuse)
    return app


async def _body(request: Request) -> bytes:
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > LARGEST_BODY:
                    raise Refusal(413, f"The body is larger than {LARGEST_BODY:,} bytes. Shorten the request.")
    except (TimeoutError, ClientDisconnect):
        raise Refusal(408, f"The body did not arrive within {BODY_SECONDS} seconds.") from None
    return bytes(body)


def _result(future: Future[Reply]) -> Reply:
    try:
        return future.result()
    except CancelledError:
        raise Refusal(408, "The client has gone.") from None
    except CycleCoTError as error:
        raise Refusal(503, str(error)) from None


async def _stream(
    envelope: Envelope, piece: str | None, events: asyncio.Queue[str | None], future: Future[Reply]
) -> AsyncIterator[str]:
    yield envelope.opening()
    while piece is not None:
        yield piece
        piece = await events.get()
    try:
        yield envelope.closing(_result(future))
    except Refusal as refusal:
        yield event(refusal.body)
