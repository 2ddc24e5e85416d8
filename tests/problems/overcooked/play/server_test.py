import asyncio
import contextlib
import errno
import functools
import io
import time
from unittest import mock

import aiohttp
from absl.testing import parameterized
from aiohttp import test_utils

from t2rl.errors import UsageError
from t2rl.problems.overcooked.partners.players import RANDOM, Crew
from t2rl.problems.overcooked.play import free_play, game, saved_game, server
from tests import support
from tests.problems.overcooked.play.games import SIMPLE

PACE = 0.01
GO = {"type": "go", "partner": 0, "seat": 0}


def served(test):
    """Runs a test's coroutine, with `self.client` connected to a server of free play."""

    @functools.wraps(test)
    def run(self, *arguments):
        async def main():
            app = server.make_app(self.host)
            async with test_utils.TestClient(test_utils.TestServer(app)) as self.client:
                await asyncio.wait_for(test(self, *arguments), 60)

        asyncio.run(main())

    return run


async def until(page, wanted):
    """Returns the next message that has the key, or is the screen, `wanted`."""
    while True:
        message = await page.receive_json()
        if wanted in message or message.get("screen") == wanted:
            return message


class ServerTest(support.TestCase):
    def setUp(self):
        self.folder = self.scratch()
        self.path = self.folder / "simple-0001.game.jsonl"
        game.warm_up(SIMPLE, [RANDOM])
        self.host = free_play.FreePlay(SIMPLE, [RANDOM], self.folder, PACE)

    def connect(self, **options):
        origin = f"http://127.0.0.1:{self.client.port}"
        return self.client.ws_connect("/socket", origin=origin, **options)

    async def started(self):
        page = await self.connect()
        await page.send_json(GO)
        await until(page, "frame")
        return page

    @served
    async def test_only_the_page_is_served(self):
        for path in ("/", "/app.js", "/kitchen.js", "/style.css"):
            reply = await self.client.get(path, headers={"Host": f"localhost:{self.client.port}"})
            self.assertEqual(reply.status, 200)
            self.assertIn("frame-ancestors 'none'", reply.headers["Content-Security-Policy"])
        self.assertEqual((await self.client.get("/__init__.py")).status, 404)

    @parameterized.parameters(
        ("127.0.0.1:{}", "http://other.invalid"),
        ("127.0.0.1:{}", "http://127.0.0.1:1"),
        ("127.0.0.1:{}", "null"),
        ("other.invalid:{}", "http://other.invalid:{}"),
        ("127.0.0.1:1", "http://127.0.0.1:1"),
    )
    @served
    async def test_other_origins_and_hosts_are_refused(self, host, origin):
        headers = {"Host": host.format(self.client.port), "Origin": origin.format(self.client.port)}
        self.assertEqual((await self.client.get("/", headers=headers)).status, 403)
        for sent in (headers, {}):
            with self.assertRaisesRegex(aiohttp.WSServerHandshakeError, "403"):
                await self.client.ws_connect("/socket", headers=sent)

    @parameterized.parameters(('"' + "a" * 2000 + '"', 1009), ("[]", 1003), ("[" * 1000, 1003))
    @served
    async def test_a_long_or_unreadable_message_ends_the_connection(self, text, code):
        page = await self.connect()
        await until(page, "lobby")
        await page.send_str(text)
        self.assertEqual((await page.receive()).data, code)

    @served
    async def test_choices_that_do_not_apply_change_nothing(self):
        page = await self.connect()
        lobby = await until(page, "lobby")
        for message in ({}, GO | {"partner": 1}, GO | {"seat": 2}, {"type": "watch", "game": 0}):
            await page.send_json(message)
            self.assertEqual(await page.receive_json(), lobby)
        self.assertEmpty(list(self.folder.iterdir()))

    @served
    async def test_a_game_keeps_its_pace_takes_keys_and_replays(self):
        began, page = time.monotonic(), await self.started()
        self.host.game.saved.length = 60
        for number, action in enumerate((9, 0, 3), 1):
            await page.send_json({"type": "key", "action": action, "number": number})
        while (message := await until(page, "frame"))["key"] < 3:
            pass
        await until(page, "lobby")
        self.assertGreater(time.monotonic() - began, 60 * PACE)
        actions = [step.actions[0] for step in saved_game.read(self.path).steps]
        self.assertEqual(([each for each in actions if each != 4], len(actions)), ([0, 3], 60))
        await page.send_json({"type": "watch", "game": 0})
        frames, shown = (await until(page, "replay"))["frames"], message["frame"]
        self.assertLen(frames, 61)
        self.assertEqual(frames[shown["step"]]["cooks"], shown["cooks"])

    @served
    async def test_a_second_tab_takes_over_a_paused_game(self):
        first = await self.started()
        await until(first, "frame")
        second = await self.connect()
        async for _ in first:
            pass
        self.assertEqual(first.close_code, server.REPLACED)
        step = (await until(second, "ready"))["game"]["frame"]["step"]
        await asyncio.sleep(5 * PACE)
        self.assertLen(saved_game.read(self.path).steps, step)
        await second.send_json({"type": "go"})
        self.assertEqual((await until(second, "frame"))["frame"]["step"], step)

    @served
    async def test_a_closed_tab_stops_the_clock(self):
        await (await self.started()).close()
        await asyncio.sleep(5 * PACE)
        steps = len(saved_game.read(self.path).steps)
        await asyncio.sleep(5 * PACE)
        self.assertLen(saved_game.read(self.path).steps, steps)

    @served
    async def test_a_page_that_falls_silent_stops_the_clock(self):
        with mock.patch.object(server, "HEARTBEAT_SECONDS", 0.3):
            page = await self.connect(autoping=False)
        await page.send_json(GO)
        async for _ in page:
            pass
        steps = len(saved_game.read(self.path).steps)
        await asyncio.sleep(5 * PACE)
        self.assertLen(saved_game.read(self.path).steps, steps)
        self.assertLess(steps, 400)

    @served
    async def test_a_full_disk_pauses_the_game_and_names_nothing_on_the_page(self):
        full = OSError(errno.ENOSPC, "No space for random")
        with (
            mock.patch.object(saved_game.SavedGame, "append", side_effect=full),
            contextlib.redirect_stderr(io.StringIO()) as said,
        ):
            page = await self.started()
            paused = await until(page, "ready")
        self.assertIn("No space", said.getvalue())
        self.assertRegex(paused["notice"], "^A file could not be saved")
        self.assertNotIn("random", paused["notice"])
        await page.send_json({"type": "go"})
        self.assertEqual([(await until(page, "frame"))["frame"]["step"] for _ in "ab"], [0, 1])

    @served
    async def test_an_agent_that_fails_ends_its_game_and_another_can_begin(self):
        page = await self.started()
        with (
            mock.patch.object(Crew, "act", side_effect=ZeroDivisionError("in my model")),
            contextlib.redirect_stderr(io.StringIO()) as said,
        ):
            lobby = await until(page, "lobby")
        self.assertRegex(said.getvalue(), "failed at .*ZeroDivisionError: in my model")
        self.assertRegex(lobby["notice"], "^The partner has stopped working")
        self.assertNotEmpty(saved_game.read(self.path).steps)
        await page.send_json(GO)
        self.assertEqual((await until(page, "frame"))["frame"]["step"], 0)

    def test_a_port_in_use_is_refused_if_named_and_avoided_if_not(self):
        address, port = self.enter_context(server.listening(0)).getsockname()
        self.assertEqual(address, "127.0.0.1")
        with self.assertRaisesRegex(UsageError, f"port {port}: .* in use. Give another --port"):
            server.listening(port)
        with mock.patch.object(server, "USUAL_PORT", port), server.listening(None) as other:
            self.assertNotEqual(other.getsockname()[1], port)
