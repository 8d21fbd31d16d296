"""A web server on loopback for a folder, with the faults that real ones have."""

import re
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest import mock

from gpu_restore.io.images import chunked


class Handler(SimpleHTTPRequestHandler):
    def do_HEAD(self):
        self.server.heads += 1
        super().do_HEAD()

    def do_GET(self):
        server, file = self.server, Path(self.translate_path(self.path))
        server.authorized |= "Authorization" in self.headers
        if not self.path.endswith(server.query):
            return self.send_error(403)
        server.asked.append(self.path)
        for pattern, status in server.refused.items():
            if re.search(pattern, self.path):
                return self.send_error(status)
        if not file.is_file():
            return self.send_error(server.absent)
        if server.failing and "/c/" in self.path:
            return self.send_error(500)
        data, fault = (
            file.read_bytes(),
            server.once.pop() if server.once and "/c/" in self.path else None,
        )
        if fault in ("busy", "denied"):
            return self.send_error(503 if fault == "busy" else 401)
        if server.ranges and "Range" in self.headers:
            first, last = self.headers["Range"].removeprefix("bytes=").split("-")
            size = len(data)
            first, last = (
                (int(first), int(last or size - 1)) if first else (size - int(last), size - 1)
            )
            data = data[first : last + 1]
            self.send_response(206)
            self.send_header("Content-Range", f"bytes {first}-{first + len(data) - 1}/{size}")
        else:
            self.send_response(200)
        self.send_header("Content-Length", str(len(data)))
        self.send_header("ETag", f'"{file.stat().st_mtime_ns}"')
        self.end_headers()
        self.wfile.write(data[: {"cut": len(data) // 2, "stalled": 0}.get(fault)])
        if fault == "stalled":
            server.closing.wait(60)

    def log_message(self, *arguments):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 64
    ranges, failing, query, absent = False, False, "", 404
    heads, authorized = 0, False


@contextmanager
def serving(folder, retries=3):
    """`once` lists faults that each spoil one chunk's answer: busy, denied, cut or stalled.

    `refused` has the status for the paths that match each pattern. Few `retries` keep tests of
    lasting faults short.
    """
    with (
        Server(("127.0.0.1", 0), partial(Handler, directory=folder)) as server,
        mock.patch.object(chunked, "RETRIES", retries),
    ):
        chunked._threads.cache_clear()
        server.url, server.once = f"http://127.0.0.1:{server.server_port}", []
        server.closing, server.refused, server.asked = threading.Event(), {}, []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            chunked._threads.cache_clear()
            server.closing.set()
            server.shutdown()
