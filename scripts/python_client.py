"""Drives `workspace` and `memory`, whose paths are the arguments, with the official Python client.

Run it through `scripts/python-client`.
"""

import asyncio
import fcntl
import hashlib
import os
import signal
import sys
import tempfile
import warnings
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import jsonschema
from mcp import Client, MCPError, StdioServerParameters
from mcp.shared.subscriptions import ResourceUpdated
from mcp.types import ResourceUpdatedNotification

# The client's ways to connect, and the revision that each has to agree on.
REVISIONS = {"auto": "2026-07-28", "legacy": "2025-11-25"}
AGENTS = 4
LONG_MS = 600_000
GRAPH = "memory://knowledge-graph"


def expect(found, wanted):
    if found != wanted:
        raise AssertionError(f"found {found!r}, wanted {wanted!r}")


class Agent:
    """A client that holds every result, failures too, against its tool's output schema."""

    def __init__(self, client, tools):
        self.client = client
        self.schemas = {tool.name: tool.output_schema for tool in tools}
        self.unused = set(self.schemas)

    async def call(self, tool, *, fails=None, on_progress=None, **arguments):
        result = await self.client.call_tool(tool, arguments, progress_callback=on_progress)
        content = result.structured_content
        expect(content["code"] if result.is_error else None, fails)
        jsonschema.validate(content, self.schemas[tool])
        self.unused.discard(tool)
        return content

    async def until_waiting(self, waiters):
        while len((await self.call("list_claims"))["waiting"]) != waiters:
            await asyncio.sleep(0.01)


@asynccontextmanager
async def over_stdio(server, args):
    yield [StdioServerParameters(command=server, args=args)] * AGENTS


@asynccontextmanager
async def over_a_shared_process(
    server: str, args: list[str]
) -> AsyncIterator[list[StdioServerParameters]]:
    args = [*args, "--share", "--share-idle-ms", "0"]
    with tempfile.TemporaryDirectory() as sockets:
        yield [StdioServerParameters(command=server, args=args, env={"TMPDIR": sockets})] * AGENTS
        # The shared process has this lock until it has closed the database and exited.
        (alive,) = Path(sockets).glob("*/*.alive")
        with alive.open() as lock:
            await asyncio.to_thread(fcntl.flock, lock, fcntl.LOCK_EX)


@asynccontextmanager
async def over_http(server, args):
    # rmcp answers the end of a legacy session with 202, which this client logs as a failure.
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        server, *args, "--http", "127.0.0.1:0", stdin=pipe, stderr=pipe
    )
    try:
        said, url = (await process.stderr.readline()).decode().strip().rsplit(" ", 1)
        expect(said, "workspace: listening on")
        yield [url] * AGENTS
    finally:
        process.stdin.close()
        expect(await process.wait(), 0)


async def tasks(agents):
    ada, bob = agents[:2]
    base = await ada.call("create_task", id="hot", value={"title": "Fix"})

    async def work(number, agent):
        for n in range(10):
            await agent.call("create_task", id=f"{number}-{n}", value={})
            await agent.call("vote", id="hot")

    await asyncio.gather(*(work(*each) for each in enumerate(agents)))
    expect(len((await bob.call("list_tasks"))["tasks"]), 10 * AGENTS + 1)
    new = await ada.call("create_task", id="new", value={"status": "open"})
    expect((await bob.call("find_tasks", status="open"))["tasks"], [new])

    saved = await ada.call("save_task", base=base, edited={"title": "Fix it"})
    expect(saved["value"], {"title": "Fix it", "votes": 10 * AGENTS})
    report = await bob.call("save_task", base=base, edited={"title": "No"}, fails="conflict")
    expect(report["conflicts"][0]["pointer"], "/title")

    lost = await ada.call("claim", agent="ada", paths=["hot"], ttl_ms=50)
    held = await bob.call("claim", agent="bob", paths=["hot"], ttl_ms=LONG_MS)
    await ada.call("delete_task", id="hot", reservation=lost["reservation"], fails="lease_lost")
    expect(await ada.call("get_task", id="hot"), saved)
    await bob.call("delete_task", id="hot", reservation=held["reservation"])
    await ada.call("revoke", fence=held["fence"], reason="done")
    await ada.call("vote", id=7, fails="invalid_input")


async def claims(agents):
    ada, bob = agents[:2]
    session = (await ada.call("open_session", agent="ada"))["session"]
    held = await ada.call("claim", agent="ada", paths=["src"], session=session)
    await ada.call("renew", reservation=held["reservation"], ttl_ms=LONG_MS)
    report = await bob.call("claim", agent="bob", paths=["src/a"], wait_ms=0, fails="busy")
    expect(report["holders"][0]["owner"], "ada")

    progress = asyncio.Queue()

    async def on_progress(_waited, _total, message):
        progress.put_nowait(message)

    claim = {"agent": "bob", "paths": ["src"], "ttl_ms": LONG_MS, "wait_ms": LONG_MS}
    waiting = asyncio.create_task(bob.call("claim", **claim, on_progress=on_progress))
    expect(await progress.get(), 'waiting for "ada"')
    await ada.until_waiting(1)
    waiting.cancel()
    await ada.until_waiting(0)

    await ada.call("close_session", agent="ada", session=session)
    await bob.call("release", reservation=(await bob.call("claim", **claim))["reservation"])
    expect((await ada.call("list_claims"))["claims"], [])
    expect((await ada.call("stats"))["sessions"]["closed"], 1)


async def work(agents: list[Agent]) -> None:
    ada, bob = agents[:2]
    await ada.call("add_work", id="first", value={})
    await ada.call("add_work", id="second", value={}, after=["first"])
    failed = (await bob.call("take_work", agent="bob", ttl_ms=LONG_MS))["work"]
    await bob.call("fail_work", reservation=failed["reservation"], reason="not yet")
    again = (await ada.call("take_work", agent="ada", ttl_ms=LONG_MS, wait_ms=LONG_MS))["work"]
    expect((again["id"], again["attempt"]), ("first", 2))
    await bob.call("finish_work", reservation=failed["reservation"], fails="lease_lost")
    await ada.call("finish_work", reservation=again["reservation"], result=7)
    expect((await bob.call("get_work", id="first"))["result"], 7)


async def files(agents):
    ada, bob = agents[:2]
    old = "".join(f"<{n}>\r\n" for n in range(40))
    first = await ada.call("write_file", path="a.txt", content=old)

    def edit(n):
        return agents[n % AGENTS].call("edit_file", path="a.txt", old=f"<{n}>\n", new=f"{n}\n")

    await asyncio.gather(*map(edit, range(40)))
    stale = {"path": "a.txt", "content": "", "expected_sha256": first["sha256"]}
    await ada.call("write_file", **stale, fails="conflict")
    await ada.call("move_file", **{"from": "a.txt", "to": "b.txt"})

    new = "".join(f"{n}\r\n" for n in range(40))
    sha256 = hashlib.sha256(new.encode()).hexdigest()
    expect(await bob.call("read_file", path="b.txt"), {"content": new, "sha256": sha256})
    analysis = await bob.call("analyze_file", path="b.txt")
    expect((analysis["sha256"], analysis["lines"]), (sha256, 40))
    await bob.call("delete_file", path="b.txt")
    await ada.call("read_file", path="b.txt", fails="not_found")


async def death(agents: list[Agent]) -> None:
    """Kills the shared process while a call waits in it."""
    ada, bob = agents[:2]
    (first,) = {(await agent.call("stats"))["pid"] for agent in agents}
    held = await ada.call("claim", agent="ada", paths=["src"], ttl_ms=LONG_MS)
    waiting = asyncio.create_task(bob.call("claim", agent="bob", paths=["src"], wait_ms=LONG_MS))
    await ada.until_waiting(1)

    os.kill(first, signal.SIGKILL)
    (error,) = await asyncio.gather(waiting, return_exceptions=True)
    expect(isinstance(error, MCPError) and error.data["code"], "outcome_unknown")

    # Bob's call starts the next process, which waits until the first is wholly gone.
    second = (await bob.call("stats"))["pid"]
    expect(second == first, False)
    expect({(await agent.call("stats"))["pid"] for agent in agents}, {second})
    await ada.call("release", reservation=held["reservation"])
    expect(await ada.call("list_claims"), {"claims": [], "waiting": []})


async def check(server, transport, mode):
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        args = ["serve", "--db", str(folder / "state.db"), "--root", str(folder)]
        agents = []
        for endpoint in await stack.enter_async_context(transport(server, args)):
            client = await stack.enter_async_context(Client(endpoint, mode=mode))
            expect(client.protocol_version, REVISIONS[mode])
            agents.append(Agent(client, (await client.list_tools()).tools))

        for scene in (tasks, claims, work, files):
            await scene(agents)
        if transport is over_a_shared_process:
            await death(agents)
        expect(set.intersection(*(agent.unused for agent in agents)), set())
    print(f"ok: revision {REVISIONS[mode]}, {transport.__name__.replace('_', ' ')}")


@asynccontextmanager
async def connect(server: StdioServerParameters, mode: str) -> AsyncIterator[Agent]:
    async with Client(server, mode=mode) as client:
        expect(client.protocol_version, REVISIONS[mode])
        yield Agent(client, (await client.list_tools()).tools)


async def shared_session_and_rate(workspace: str, mode: str, folder: str) -> None:
    args = ["serve", "--db", f"{folder}/state.db", "--claims-per-minute", "2"]
    server = StdioServerParameters(command=workspace, args=args)
    async with connect(server, mode) as second:
        async with connect(server, mode) as first:
            session = (await first.call("open_session", agent="ada", shared=True))["session"]
            await first.call("claim", agent="ada", paths=["a"], session=session, ttl_ms=LONG_MS)
            await first.call("claim", agent="bob", paths=["b"], ttl_ms=LONG_MS)
            await second.call("claim", agent="bob", paths=["c"], ttl_ms=LONG_MS)
            report = await second.call("claim", agent="bob", paths=["d"], fails="limit_exceeded")
            expect(0 < report["retry_after_ms"] <= 30_000, True)

        await second.call("claim", agent="ada", paths=["e"], session=session, ttl_ms=LONG_MS)
        await second.call("close_session", agent="ada", session=session)
        held = (await second.call("list_claims"))["claims"]
        expect([claim["owner"] for claim in held], ["bob", "bob"])


async def resource_update(memory: str, mode: str, folder: str) -> None:
    server = StdioServerParameters(command=memory, args=["--db", f"{folder}/memory.db"])
    heard: asyncio.Queue[str] = asyncio.Queue()

    async def on_message(message: object) -> None:
        if isinstance(message, ResourceUpdatedNotification):
            heard.put_nowait(str(message.params.uri))

    async def change_in_another_process() -> None:
        async with connect(server, mode) as writer:
            entity = {"name": "lexer", "entityType": "module", "observations": []}
            await writer.call("create_entities", entities=[entity])

    async with Client(server, mode=mode, message_handler=on_message) as client:
        expect(client.protocol_version, REVISIONS[mode])
        if mode == "legacy":
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "resources/subscribe is removed")
                await client.subscribe_resource(GRAPH)
            await change_in_another_process()
            expect(await heard.get(), GRAPH)
        else:
            async with client.listen(resource_subscriptions=[GRAPH]) as updates:
                await change_in_another_process()
                expect(await anext(updates), ResourceUpdated(GRAPH))
        expect("lexer" in (await client.read_resource(GRAPH)).model_dump_json(), True)


async def main(workspace: str, memory: str) -> None:
    for transport in (over_stdio, over_a_shared_process, over_http):
        for mode in REVISIONS:
            await asyncio.wait_for(check(workspace, transport, mode), timeout=120)
    for scene, server in ((shared_session_and_rate, workspace), (resource_update, memory)):
        for mode, revision in REVISIONS.items():
            with tempfile.TemporaryDirectory() as folder:
                await asyncio.wait_for(scene(server, mode, folder), timeout=120)
            print(f"ok: revision {revision}, {scene.__name__.replace('_', ' ')}")


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
