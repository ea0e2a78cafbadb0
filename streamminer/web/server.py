"""The HTTP server, which runs on its own threads in the service's process."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from prometheus_client.exposition import choose_encoder
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import FileResponse, PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from streamminer.model.errors import SettingsError
from streamminer.model.settings import Settings
from streamminer.model.settings.web import WebSettings
from streamminer.runtime.service import Service
from streamminer.web.assets import MEDIA_TYPES, STATIC_DIRECTORY
from streamminer.web.event_stream import EventStream
from streamminer.web.middleware import AuthMiddleware, is_loopback
from streamminer.web.routes import ERROR_HANDLERS, DashboardApi
from streamminer.web.silence_routes import create_silence_routes
from streamminer.web.summary_cache import SummaryCache


@contextmanager
def serve_dashboard(settings: Settings, service: Service) -> Iterator[str]:
    """Serve the dashboard, the API, /events, /metrics and the probes. Yield the base URL."""
    stop_requested = threading.Event()
    with (
        _bind_listener(settings.web) as listener,
        SummaryCache(service.state_reader, settings) as summary_cache,
    ):
        config = uvicorn.Config(
            _create_application(settings, service, summary_cache, stop_requested),
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="error",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=1,
        )
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), name="web", daemon=True)
        url = _format_url(listener)
        thread.start()
        try:
            yield url
        finally:
            stop_requested.set()
            server.should_exit = True
            thread.join(2)


def _bind_listener(web_settings: WebSettings) -> socket.socket:
    """Bind in the calling thread, so that a failure is raised at start-up."""
    host, port = web_settings.parse_listen_address()
    try:
        address_infos = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, *_, address = min(address_infos, key=lambda entry: entry[0])  # Prefer IPv4.
        if not web_settings.token and not is_loopback(str(address[0])):
            raise SettingsError(
                f"web.listen is {web_settings.listen!r}, which other machines can reach, and the "
                "dashboard shows your sales. Set web.token (or STREAMMINER_WEB__TOKEN) to a long "
                f"secret, or listen on 127.0.0.1:{port}."
            )
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        raise SettingsError(
            f"Cannot listen on {host}:{port}: {error}. Choose another address with --listen."
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _format_url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"


def _create_application(
    settings: Settings,
    service: Service,
    summary_cache: SummaryCache,
    stop_requested: threading.Event,
) -> ASGIApp:
    # The probes are coroutines, so that they never wait for the API's thread pool.
    async def get_liveness(_: Request) -> Response:
        return _create_probe_response(service.is_healthy(), "the service's loop is stuck")

    async def get_readiness(_: Request) -> Response:
        return _create_probe_response(service.is_ready(), "the service is not consuming")

    def get_metrics(request: Request) -> Response:
        encode, content_type = choose_encoder(request.headers.get("accept", ""))
        return Response(encode(service.metrics), headers={"Content-Type": content_type})

    paths_by_url = {
        f"/static/{path.relative_to(STATIC_DIRECTORY).as_posix()}": path
        for path in STATIC_DIRECTORY.rglob("*.*")
    }
    paths_by_url["/"] = STATIC_DIRECTORY / "index.html"

    async def get_static_file(request: Request) -> Response:
        path = paths_by_url[request.scope["path"]]
        return FileResponse(path, media_type=MEDIA_TYPES.get(path.suffix, "text/plain"))

    routes = [
        *DashboardApi(service, summary_cache).create_routes(),
        *create_silence_routes(service.silences),
        Route("/healthz", get_liveness),
        Route("/readyz", get_readiness),
        Route("/metrics", get_metrics),
        Route("/events", EventStream(service.state_reader, stop_requested).handle_request),
        *(Route(url, get_static_file) for url in paths_by_url),
    ]
    application = Starlette(routes=routes, exception_handlers=ERROR_HANDLERS)
    application.router.redirect_slashes = False
    return AuthMiddleware(application, settings.web)


def _create_probe_response(is_passing: bool, failure_message: str) -> Response:
    return (
        PlainTextResponse("ok\n") if is_passing else PlainTextResponse(f"{failure_message}\n", 503)
    )
