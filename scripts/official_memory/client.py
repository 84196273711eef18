"""A bare MCP client for a memory server on stdio."""

import json
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

Json = Any


class Client:
    def __init__(self, stdin: IO[bytes], stdout: IO[bytes]) -> None:
        self.stdin, self.stdout, self.last_id = stdin, stdout, 0

    def send(self, **message: Json) -> None:
        self.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self.stdin.flush()

    def ask(self, method: str, **params: Json) -> Json:
        """The result of a request, or None if it failed in any way."""
        self.last_id += 1
        self.send(id=self.last_id, method=method, params=params)
        for line in self.stdout:
            reply = json.loads(line)
            if reply.get("id") == self.last_id:
                return None if "error" in reply or reply["result"].get("isError") else reply["result"]
        raise EOFError(f"the server ended without answering {method}")

    def call(self, tool: str, arguments: Json) -> Json:
        """The structured result of a tool, or None if it failed."""
        result = self.ask("tools/call", name=tool, arguments=arguments)
        return result and result["structuredContent"]


def environment(file: Path) -> dict[str, str]:
    return {**os.environ, "MEMORY_FILE_PATH": str(file)}


@contextmanager
def serve(command: list[str], file: Path) -> Iterator[Client]:
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment(file)) as process:
        assert process.stdin and process.stdout
        client = Client(process.stdin, process.stdout)
        me = {"name": "official-memory", "version": "1"}
        assert client.ask("initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo=me)
        client.send(method="notifications/initialized")
        yield client
