"""Serving the page to this computer's own browser, and to nobody else."""

import logging
import mimetypes
import os
import secrets
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from flask import Flask, Response, abort, request
from pydantic import ValidationError
from waitress import create_server
from werkzeug.exceptions import HTTPException

from posekit.errors import PosekitError
from posekit.poses.predictor import Predictor
from posekit.web.assistant import Assistant, describe
from posekit.web.opening import Opened
from posekit.web.project import ConflictError
from posekit.web.rerun import Rerun
from posekit.web.review_routes import review_routes
from posekit.web.routes import Json, project_id, routes, version_json
from posekit.web.undo import UndoSteps

_HOST = "127.0.0.1"
_PORTS = range(20000, 30000)  # below those that systems hand out by themselves
_MOST_BYTES = 64 * 1024**2
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def serve(
    opened: Opened,
    load: Callable[[], Predictor],
    port: int | None,
    ready: Callable[[str], object],
    tracker: Path | None = None,
) -> None:
    """Serve the page until Ctrl+C.

    Args:
        load: Gives the model. The page works while that runs, and if it fails.
        port: None for the label file's usual one; 0 for any free one.
        ready: Is given the page's address once it can be opened.
        tracker: Where the model lies, if it is one that training can go on from.
    """
    assistant = Assistant(opened.project, load, opened.is_reviewed)
    rerun = Rerun(opened, tracker)
    token = secrets.token_urlsafe(18)
    with _listen(opened, port) as listener:
        host = f"{_HOST}:{listener.getsockname()[1]}"
        app = create_app(opened, assistant, host, token, rerun)
        logging.getLogger("waitress").setLevel(logging.ERROR)
        server = create_server(
            app, sockets=[listener], threads=8, max_request_body_size=_MOST_BYTES
        )
        with suppress(KeyboardInterrupt), assistant.working():
            signal.signal(signal.SIGINT, _stop_once)
            ready(f"http://{host}/{token}/")
            server.run()
        rerun.stop()


def _stop_once(*_: object) -> None:
    # An impatient second Ctrl+C would end in a traceback, or a crash.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    raise KeyboardInterrupt


def _listen(opened: Opened, port: int | None) -> socket.socket:
    if port is None:
        # A browser keeps unsaved edits by port, so a restart should get the same one.
        with suppress(OSError):
            usual = _PORTS[int(project_id(opened), 16) % len(_PORTS)]
            return socket.create_server((_HOST, usual))
    try:
        return socket.create_server((_HOST, port or 0))
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise PosekitError(
            f"Cannot use port {port}: {cause}. Give another --port."
        ) from error


def create_app(
    opened: Opened,
    assistant: Assistant,
    host: str,
    token: str,
    rerun: Rerun | None = None,
) -> Flask:
    # Windows takes these from its registry, where .js is often plain text.
    mimetypes.add_type("text/javascript", ".js")
    app = Flask(__name__, static_folder=None)
    app.json.sort_keys = False  # type: ignore[attr-defined]
    steps, rerun = UndoSteps(opened.project), rerun or Rerun(opened)
    for own in (
        routes(opened, assistant, steps, rerun),
        review_routes(opened, steps, rerun),
    ):
        app.register_blueprint(own, url_prefix=f"/{token}")

    @app.before_request
    def guard() -> None:
        # The Host stops a web site whose name was pointed at this computer.
        origin = request.headers.get("Origin", f"http://{host}")
        if request.headers.get("Host") != host or origin != f"http://{host}":
            abort(403, "Open the address that posekit label printed.")
        given = request.path.split("/")[1]
        if not secrets.compare_digest(given.encode(errors="replace"), token.encode()):
            why = "This address is out of date. Open the one that posekit printed last."
            abort(403, why)

    @app.after_request
    def protect(response: Response) -> Response:
        response.headers.update(_HEADERS)
        return response

    @app.errorhandler(ConflictError)
    def conflict(error: ConflictError) -> tuple[Json, int]:
        return version_json(error.stored) | {"error": "It was changed elsewhere."}, 409

    @app.errorhandler(Exception)
    def failed(error: Exception) -> tuple[Json, int]:
        status = 422 if isinstance(error, PosekitError) else 500
        return {"error": describe(error)}, status

    @app.errorhandler(ValidationError)
    def malformed(error: ValidationError) -> tuple[Json, int]:
        fault = error.errors()[0]
        return {"error": f"{'.'.join(map(str, fault['loc']))} {fault['msg']}."}, 400

    @app.errorhandler(HTTPException)
    def other(error: HTTPException) -> tuple[Json, int]:
        return {"error": error.description}, error.code or 500

    return app
