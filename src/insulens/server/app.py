"""What all servers share: the base application, JSON responses and the listening socket.

Every error response has the body `{"error": "the cause: the corrective action"}`.
"""

import os
import signal
import socket
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager, suppress

import msgspec
import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from insulens import __version__
from insulens.server.access import AccessMiddleware, AccessPolicy
from insulens.system.errors import InsulensError

type Lifespan = Callable[[FastAPI], AbstractAsyncContextManager[None]]
_HANDLED_ERRORS = (HTTPException, RequestValidationError, InsulensError, OSError, ClientDisconnect)


def create_base_app(policy: AccessPolicy, lifespan: Lifespan, *, serves_pages: bool) -> FastAPI:
    """Create an application with access control and JSON error responses, but no routes."""
    # FastAPI's documentation pages would load their scripts from a CDN.
    app = FastAPI(
        title="insulens",
        version=__version__,
        docs_url=None,
        redoc_url=None,
        openapi_url=None if serves_pages else "/openapi.json",
        lifespan=lifespan,
    )
    app.add_middleware(AccessMiddleware, policy=policy, serves_pages=serves_pages)
    for error_type in _HANDLED_ERRORS:
        app.add_exception_handler(error_type, _handle_error)
    return app


def build_json_response(
    body: object, status_code: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    return Response(msgspec.json.encode(body), status_code, headers, "application/json")


def create_listener(policy: AccessPolicy, port: int) -> socket.socket:
    """Bind a listening socket. Call this before slow work, so that a busy `port` fails early."""
    family = socket.AF_INET6 if ":" in policy.host else socket.AF_INET
    try:
        listener = socket.create_server((policy.host, port), family=family)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "unknown host"
        raise InsulensError(
            f"cannot listen on {policy.host} port {port} ({reason}): use another --port or --host"
        ) from None
    # asyncio sets this only on sockets that it creates. Without it, a small response waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def get_base_url(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    if host in ("0.0.0.0", "::"):
        host = socket.gethostname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def create_server(app: FastAPI) -> uvicorn.Server:
    # An access log would contain file names and tokens. A request is lost if it reuses a connection
    # while the server closes it, so the keep-alive timeout exceeds that of common clients.
    return uvicorn.Server(
        uvicorn.Config(app, log_level="warning", access_log=False, ws="none", timeout_keep_alive=75)
    )


def run_server(app: FastAPI, listener: socket.socket) -> None:
    """Serve `app` until interrupted, then complete the requests in progress."""
    server = create_server(app)
    # uvicorn raises its signal again after the shutdown. The default handlers would then end the
    # process before the caller's cleanup. SIGHUP is a closed terminal, unless `nohup` ignores it.
    for name in ("SIGTERM", "SIGHUP", "SIGBREAK"):
        if (number := getattr(signal, name, None)) and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, server.handle_exit)
    with suppress(KeyboardInterrupt):
        server.run([listener])


async def _handle_error(_: Request, error: Exception) -> Response:
    status_code, message, headers = 400, str(error), None
    match error:
        case HTTPException():
            status_code, message, headers = error.status_code, error.detail, error.headers
        case RequestValidationError():
            message = "; ".join(f"{item['loc'][-1]}: {item['msg']}" for item in error.errors())
        case OSError():
            status_code = 507
            message = f"{error.strerror}: check the free disk space and the permissions"
    return build_json_response({"error": message}, status_code, headers)
