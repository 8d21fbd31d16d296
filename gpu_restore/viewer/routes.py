"""What each address answers. Addresses hold only numbers, so none can name a file."""

import asyncio
import hmac
import json
import zlib
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any

import numpy as np
from tornado.web import Application, HTTPError, RequestHandler

from gpu_restore.errors import GpuRestoreError
from gpu_restore.viewer.pixels import MOST_HALVINGS, AbandonedError, Look, Tile, as_long_as
from gpu_restore.viewer.study import Study
from gpu_restore.viewer.watched import Watched

# A tunnel may give another port, but a site that points its own name at this machine is refused.
_HOSTS = ("127.0.0.1", "localhost", "[::1]")
_MOST_LOOKS = 8


def application(folder: Watched, token: str, quick: Executor, slow: Executor) -> Application:
    """Tiles of a whole slide have workers of their own, so that nothing else waits for them."""
    given = {"folder": folder, "token": token, "quick": quick, "slow": slow}
    routes = [(r"/([^/]*)/?([a-z]*)((?:/[0-9]{1,9})*)", _Handler, given)]
    return Application(routes, log_function=lambda _: None)  # type: ignore[arg-type]


class _Handler(RequestHandler):
    def initialize(self, folder: Watched, token: str, quick: Executor, slow: Executor) -> None:
        self.folder, self.token, self.quick, self.slow = folder, token, quick, slow
        self.is_wanted = True

    def set_default_headers(self) -> None:
        self.set_header("Referrer-Policy", "no-referrer")
        self.set_header("X-Content-Type-Options", "nosniff")
        self.set_header("X-Frame-Options", "DENY")
        self.set_header("Cache-Control", "no-store")

    def compute_etag(self) -> None:
        return None

    def on_connection_close(self) -> None:
        self.is_wanted = False

    def prepare(self) -> None:
        has_token = hmac.compare_digest(self.path_args[0].encode(), self.token.encode())
        if not has_token or self.request.host_name not in _HOSTS:
            self._refuse(403, "Open the whole address that `gpu-restore view` printed.")

    async def get(self, _: str, what: str, rest: str) -> None:
        numbers = [int(part) for part in rest.split("/")[1:]]
        if not what and not self.request.path.endswith("/"):
            self.redirect(f"/{self.token}/")
        elif not what:
            await self._answer(self.folder.page, self.quick, "text/html; charset=utf-8")
        elif (answer := _ANSWERS.get((what, len(numbers)))) is None:
            raise HTTPError(404)
        else:
            stamp = self.get_query_argument("stamp", None)
            is_slow = what == "pixels" and numbers[1] > MOST_HALVINGS
            await self._answer(
                lambda: answer(self, self.folder.study(stamp), *numbers),
                self.slow if is_slow else self.quick,
            )

    async def post(self, _: str, what: str, rest: str) -> None:
        if change := _CHANGES.get(what):
            await self._answer(
                lambda: self.folder.change(change, json.loads(self.request.body)), self.quick
            )
        elif what == "apply":
            await self._answer(self.folder.apply, self.quick)
        else:
            raise HTTPError(404)

    async def _answer(self, make: Callable[[], Any], workers: Executor, kind: str = "") -> None:
        def task() -> Any:
            with as_long_as(lambda: self.is_wanted):
                made = make()
            if not isinstance(made, np.ndarray | str):
                return made, False
            if isinstance(made, np.ndarray) and made.dtype.kind == "f":
                return made.tobytes(), False  # measurements do not shrink
            plain = made.encode() if isinstance(made, str) else made.tobytes()
            return zlib.compress(plain, 1), True  # for the sake of slow tunnels

        try:
            made, is_deflated = await asyncio.get_running_loop().run_in_executor(workers, task)
        except AbandonedError:
            return
        except (GpuRestoreError, OSError) as error:
            return self._refuse(409, getattr(error, "with_flags", str(error)))
        except (LookupError, ValueError, TypeError) as error:
            return self._refuse(400, f"That cannot be shown or saved: {error}.")
        if is_deflated:
            self.set_header("Content-Encoding", "deflate")
        self.set_header("Content-Type", kind or "application/octet-stream")
        self.finish(made)  # Tornado writes a dict as JSON

    def _refuse(self, status: int, why: str) -> None:
        self.set_status(status)
        self.set_header("Content-Type", "text/plain; charset=utf-8")
        self.finish(why)

    def picture(self, study: Study, scene: int, *place: int, is_draft: bool = False) -> bytes:
        asked = json.loads(self.get_query_argument("looks", "[]"))[:_MOST_LOOKS]
        looks = [
            Look(int(channel), tuple(bytes.fromhex(colour[1:])), float(black), float(white))
            for channel, colour, black, white in asked
        ]
        return study.picture(scene, _tile(study, scene, *place), looks, is_draft)


def _tile(study: Study, scene: int, level: int, column: int, row: int) -> Tile:
    if level > (top := study.cells(scene).top) or max(column, row) >= 2 ** (top - level):
        raise LookupError("no such tile")
    return Tile(level, column, row)


_CHANGES: dict[str, Callable[[Study, Any], None]] = {
    "corrections": Study.correct,
    "area": Study.draw,
    "checked": Study.check,
}
# By the address's word and its count of numbers.
_ANSWERS: dict[tuple[str, int], Callable[..., Any]] = {
    ("evidence", 2): lambda _, study, row, column: study.evidence(row, column),
    ("scene", 1): lambda _, study, scene: study.scene(scene),
    ("codes", 1): lambda _, study, scene: study.cells(scene).codes(),
    ("values", 2): lambda _, study, s, column: study.cells(s).values(study.results.markers[column]),
    ("contrast", 2): lambda _, study, s, channel: {"ends": study.cells(s).contrast(channel)},
    ("cell", 2): lambda _, study, scene, cell: study.cells(scene).cell(cell),
    ("owners", 4): lambda _, study, s, *place: study.cells(s).owners(_tile(study, s, *place)),
    ("nuclei", 4): lambda _, study, s, *at: study.cells(s).outlined("nuclei", _tile(study, s, *at)),
    ("across", 1): lambda _, study, column: study.across(column).distributions(),
    ("near", 3): lambda asked, study, *at: study.near(*at, float(asked.get_argument("level"))),
    ("pixels", 4): _Handler.picture,
    ("draft", 4): lambda *given: _Handler.picture(*given, is_draft=True),
}
