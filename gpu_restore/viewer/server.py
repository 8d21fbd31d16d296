"""Serving the viewer, on loopback only and behind a token."""

import asyncio
import os
import secrets
import sys
import tempfile
import threading
import webbrowser
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from numbers import Integral
from pathlib import Path
from urllib.parse import urlsplit

from tornado.httpserver import HTTPServer
from tornado.netutil import bind_sockets

from gpu_restore.errors import InputError
from gpu_restore.io.results.reader import ResultsFolder
from gpu_restore.viewer.routes import application
from gpu_restore.viewer.watched import Watched

_LOOPBACK = "127.0.0.1"
_LARGEST_REQUEST = 16 << 20


def serve(results: ResultsFolder, port: int | None, browser: bool) -> None:
    """Until Ctrl-C."""
    with serving(results, port) as address, tempfile.TemporaryDirectory() as private:
        number = urlsplit(address).port
        print(address, flush=True)
        print(
            f"From another machine, first: ssh -L {number}:{_LOOPBACK}:{number} THIS-MACHINE\n"
            "Corrections are saved as they are made. Ctrl-C stops the viewer.",
            file=sys.stderr,
            flush=True,
        )
        if browser and _has_screen():
            # Other users can read a command line, so the browser's has a file and not the token.
            start = Path(private) / "viewer.html"
            start.write_text(f'<meta http-equiv="refresh" content="0;url={address}">', "utf-8")
            threading.Thread(target=webbrowser.open, args=[start.as_uri()], daemon=True).start()
        with suppress(KeyboardInterrupt):
            while True:
                threading.Event().wait(1)  # Windows does not interrupt a wait without an end


@contextmanager
def serving(results: ResultsFolder, port: int | None = None) -> Iterator[str]:
    """The address. The server has a thread of its own, since a notebook has a loop already."""
    if port is not None and not (isinstance(port, Integral) and 0 <= port <= 65535):
        raise InputError(f"--port must be a whole number up to 65535, not {port}.")
    folder, token = Watched(results), secrets.token_urlsafe(24)
    try:
        sockets = bind_sockets(int(port or 0), _LOOPBACK)
    except OSError as error:
        raise InputError(
            f"--port {port} cannot be used ({error.strerror}); name another."
        ) from None
    stop = threading.Event()

    async def run() -> None:
        app = application(folder, token, quick, slow)
        server = HTTPServer(app, max_body_size=_LARGEST_REQUEST)
        server.add_sockets(sockets)
        await asyncio.to_thread(stop.wait)
        server.stop()
        await server.close_all_connections()
        unanswered = asyncio.all_tasks() - {asyncio.current_task()}
        await asyncio.gather(*unanswered, return_exceptions=True)

    with ThreadPoolExecutor(4) as quick, ThreadPoolExecutor(2) as slow:
        address = f"http://{_LOOPBACK}:{sockets[0].getsockname()[1]}/{token}/"
        thread = threading.Thread(target=asyncio.run, args=[run()])
        thread.start()
        quick.submit(folder.study().prepare)
        try:
            yield address
        finally:
            stop.set()
            thread.join()


def _has_screen() -> bool:
    """Without one, a text browser would take over the terminal."""
    signs = "DISPLAY", "WAYLAND_DISPLAY", "BROWSER"
    return sys.platform != "linux" or any(map(os.environ.get, signs))
