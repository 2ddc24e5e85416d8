"""Serves the page on loopback, and keeps the game's pace."""

import asyncio
import collections
import contextlib
import errno
import gc
import importlib.resources
import json
import os
import socket
import sys
import threading
import webbrowser

from aiohttp import WSCloseCode, WSMsgType, web
from aiohttp.typedefs import Handler

from t2rl.errors import T2RLError, UsageError
from t2rl.io import console
from t2rl.problems.overcooked.kitchen.state import NUM_ACTIONS, STAY
from t2rl.problems.overcooked.play.game import AgentError, Game, Host, Message

ADDRESS = "127.0.0.1"
USUAL_PORT = 8642
MAX_MESSAGE_BYTES = 1024
# The close code that tells a page that another has taken its place.
REPLACED = 4000
# A tunnel that drops closes nothing, and the game would run to its end without the person.
HEARTBEAT_SECONDS = 10.0

# A key for this step, and one that waits for the next.
_MOST_KEYS = 2
_STEPS_A_COUNT = 4
_FILES = {
    "/": ("index.html", "text/html"),
    "/style.css": ("style.css", "text/css"),
    "/app.js": ("app.js", "text/javascript"),
    "/kitchen.js": ("kitchen.js", "text/javascript"),
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
# The cause may name an agent, so only the terminal gets it.
_FAILED = "A file could not be saved or read. The terminal says why. Put that right, and try again."
_AGENT_FAILED = "The partner has stopped working. The terminal says why. The game so far is saved."


class _Seat:
    """The person's place, which the latest page to connect holds. Without one, a game waits."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._page: web.WebSocketResponse | None = None
        self._clock: asyncio.Task[None] | None = None
        self._keys: collections.deque[tuple[int, int]] = collections.deque()

    async def connect(self, request: web.Request) -> web.WebSocketResponse:
        # Any site may open a WebSocket, but a browser always says which one did.
        if "Origin" not in request.headers:
            raise web.HTTPForbidden(text="Only the game's own page may connect.")
        page = web.WebSocketResponse(
            max_msg_size=MAX_MESSAGE_BYTES, compress=False, timeout=1, heartbeat=HEARTBEAT_SECONDS
        )
        await page.prepare(request)
        earlier, self._page = self._page, page
        self._pause()
        self._host.new_visitor()
        try:
            await self._show()
            if earlier is not None:
                await earlier.close(code=REPLACED)
            async for received in page:
                message = _parsed(received.data) if received.type is WSMsgType.TEXT else None
                if message is None:
                    await page.close(code=WSCloseCode.UNSUPPORTED_DATA)
                elif page is self._page:
                    await self._handle(message)
        finally:
            if page is self._page:
                self._pause()
                self._page = None
        return page

    async def close(self, _: web.Application) -> None:
        self._pause()
        if self._page is not None:
            await self._page.close(code=WSCloseCode.GOING_AWAY)

    async def _handle(self, message: Message) -> None:
        match message:
            case {"type": "key", "action": int(action), "number": int(number)}:
                if self._clock and 0 <= action < NUM_ACTIONS and len(self._keys) < _MOST_KEYS:
                    self._keys.append((int(action), number))
                return
            case {"type": "pause"}:
                self._pause()
            case _ if self._clock:
                return
        try:
            self._host.handle(message)
        except (T2RLError, OSError) as error:
            return await self._show(error)
        if message.get("type") == "go" and self._host.game:
            self._clock = asyncio.create_task(self._run(self._host.game))
        await self._show()

    def _pause(self) -> None:
        if self._clock:
            self._clock.cancel()
        self._clock = None
        self._keys.clear()

    async def _run(self, game: Game) -> None:
        pace, now, failure = game.saved.step_seconds, asyncio.get_running_loop().time, None
        try:
            for count in (3, 2, 1):
                await self._send({"countdown": count})
                await asyncio.sleep(min(_STEPS_A_COUNT * pace, 1))
            game.begin()
            due, number = now(), 0
            while not game.saved.is_over:
                await self._send({"frame": game.frame(), "key": number})
                # Steps keep to the clock, but after a stall they do not rush to catch up.
                due = max(due + pace, now() + pace / 2)
                await asyncio.sleep(due - now())
                action, number = self._keys.popleft() if self._keys else (STAY, number)
                game.step(action)
            # Unlike the appended lines, this waits for the disk.
            game.saved.write()
            self._host.game_over()
        except (T2RLError, OSError) as error:
            failure = error
        self._clock = None
        self._keys.clear()
        await self._show(failure)

    async def _show(self, failure: Exception | None = None) -> None:
        notice = failure and _FAILED
        if isinstance(failure, AgentError):
            self._host.game, notice = None, _AGENT_FAILED
            self._host.new_visitor()
        screen, game = self._host.screen(), self._host.game
        if game:
            screen = screen | {"screen": "playing" if self._clock else "ready"}
            screen["game"] = game.describe()
        if failure:
            console.say(f"Error: {failure}")
        await self._send(screen | {"notice": notice})

    async def _send(self, message: Message) -> None:
        if self._page is not None:
            with contextlib.suppress(ConnectionError):
                await self._page.send_json(message)


def _parsed(text: str) -> Message | None:
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(message := json.loads(text), dict):
            return message
    return None


@web.middleware
async def _own_page_only(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Refuses other sites, and other names that resolve to this machine."""
    _, port = request.get_extra_info("sockname", (None, None))
    hosts = [f"{name}:{port}".removesuffix(":80") for name in (ADDRESS, "localhost")]
    host = request.headers.get("Host", "").lower()
    if host not in hosts or request.headers.get("Origin") not in (None, f"http://{host}"):
        raise web.HTTPForbidden(text=f"This game is served only to http://{hosts[0]}/.")
    return await handler(request)


async def _file(request: web.Request) -> web.Response:
    name, kind = _FILES[request.path]
    content = importlib.resources.files(f"{__package__}.page").joinpath(name).read_bytes()
    return web.Response(body=content, content_type=kind, charset="utf-8", headers=_HEADERS)


def make_app(host: Host) -> web.Application:
    seat = _Seat(host)
    app = web.Application(middlewares=[_own_page_only], client_max_size=MAX_MESSAGE_BYTES)
    app.add_routes([web.get("/socket", seat.connect), *(web.get(path, _file) for path in _FILES)])
    app.on_shutdown.append(seat.close)
    return app


def listening(port: int | None) -> socket.socket:
    """Returns a socket on loopback. Without a port it has the usual one, or else a free one."""
    try:
        return socket.create_server((ADDRESS, USUAL_PORT if port is None else port))
    except OSError as error:
        if port is None and error.errno == errno.EADDRINUSE:
            return listening(0)
        raise UsageError(
            f"Cannot serve on port {port or USUAL_PORT}: {os.strerror(error.errno or 0)}. Give "
            "another --port, or --port=0 for any free one."
        ) from error


def serve(host: Host, listener: socket.socket, open_browser: bool) -> None:
    """Serves until Ctrl-C or SIGTERM."""
    url = f"http://{ADDRESS}:{listener.getsockname()[1]}/"
    # Without a desktop, a text browser would take over the terminal.
    has_desktop = sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()

    def announce(_: str) -> None:
        console.say(f"The kitchen is open at {url} and Ctrl-C closes it.")
        if open_browser and has_desktop:
            threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()

    # A full collection over torch's objects would take most of a step.
    gc.freeze()
    web.run_app(make_app(host), sock=listener, print=announce, access_log=None, shutdown_timeout=2)
