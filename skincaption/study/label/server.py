"""Serving on loopback, to nobody but the holder of the address."""

import logging
import secrets
import socket
import threading
from collections.abc import Callable
from typing import Self
from urllib.parse import urlsplit

from flask import Flask, Response, request
from werkzeug.serving import WSGIRequestHandler, make_server

from skincaption.core.errors import InputError

_HOST = "127.0.0.1"
_USUAL_PORTS = range(8642, 8662)
_NO_PROXY = (
    "This page cannot be used through a proxy or another site. Forward its port instead, as with "
    "`ssh -L 8642:127.0.0.1:8642 SERVER`, and open the address that `skincaption label` printed."
)
_OLD_ADDRESS = (
    "The command was started again, or this address is cut short. Open the whole address that it printed."
)
_HEADERS = {
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class LabelPage:
    """A labelling page that is being served.

    Attributes:
        address: Where to open it. Whoever has this on the same machine can change the manifest.
    """

    def __init__(self, app: Flask, port: int | None, on_close: Callable[[], None]) -> None:
        token, self._on_close = secrets.token_urlsafe(18), on_close
        _guard(app, token)
        with _listening(port) as listener:
            self._server = make_server(_HOST, 0, app, True, request_handler=_Quiet, fd=listener.fileno())
            self.address = f"http://{_HOST}:{listener.getsockname()[1]}/{token}/"
        self._thread = threading.Thread(target=self._server.serve_forever, args=[0.1], daemon=True)
        self._thread.start()

    def __repr__(self) -> str:
        return f"<skincaption's labelling page at {self.address}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def wait(self) -> None:
        """Block until Ctrl+C, or until the page is closed."""
        while self._thread.is_alive():
            self._thread.join(0.5)  # without a limit, Windows would not notice Ctrl+C

    def close(self) -> None:
        """Stop serving."""
        self._server.shutdown()
        self._thread.join()
        self._on_close()


class _Quiet(WSGIRequestHandler):
    """The usual log would fill the terminal, and show the token."""

    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        logging.getLogger(__name__).debug("%s %s", self.command, code)


def _listening(port: int | None) -> socket.socket:
    """The same port each time lets a tunnel stay up, and the browser find what it could not yet save."""
    for candidate in [*_USUAL_PORTS, 0] if port is None else [port]:
        try:
            return socket.create_server((_HOST, candidate))
        except (OSError, OverflowError) as error:
            reason = error
    raise InputError(f"Cannot listen on port {port}: {reason}. Choose another with --port.")


def _guard(app: Flask, token: str) -> None:
    """Every route of `app` begins with /<token>/. Any port may be named, since a tunnel can change it."""

    @app.before_request
    def refuse_strangers() -> Response | None:
        given = (request.view_args or {}).pop("token", "")
        is_local = urlsplit(f"//{request.host}").hostname in (_HOST, "localhost", "::1")
        is_own = request.headers.get("Origin", own := f"http://{request.host}") == own
        is_embedded = request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site") and (
            request.headers.get("Sec-Fetch-Dest") != "document"
        )
        if not is_local or not is_own or is_embedded:
            return Response(_NO_PROXY, 403, mimetype="text/plain")
        if not secrets.compare_digest(given.encode(), token.encode()):
            return Response(_OLD_ADDRESS, 403, mimetype="text/plain")
        return None

    @app.after_request
    def add_headers(response: Response) -> Response:
        response.headers.update(_HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response
