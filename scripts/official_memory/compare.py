"""Sends the same random calls to `memory` and to the official server, and compares the answers.

The official server first works alone, so that `memory` starts by importing a file that it wrote.
"""

import argparse
import subprocess
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from client import Client, Json, environment, serve

URI = "memory://knowledge-graph"
# Few enough that calls meet. The long ones differ only past what an id or an index entry holds.
NAMES = ["Ada", "ada", "Eve", "a", "a/b", "", " ", "\0", "a\0b", "é", "e\u0301", "ΟΔΟΣ", "İz", "😀", "__proto__"]
NAMES += ["n" * 2000, "n" * 2000 + "!"]
TYPES = ["person", "Place", "", "ß"]
FACTS = ["likes TEA", "likes tea", "", "50%_", "Straße", "\u212a"]
FACTS += ['said "hi"', "one\nΣ two", "C:\\new", "\u2028", "\x1f"]
QUERIES = ["name", "entity", '"', '":"', "\\", "\\n", "u001f", "ς", "σ", "SS", "k", "i", ".*", "nothing"]
WRONG: list[Json] = [None, 7, True, "text", {}, [None], [["a", "b", "c"]], [["a", "b", []]], [["a", []]]]


def random_call(rng: Random) -> tuple[str, Json]:
    def some(make: Callable[[], Json], most: int = 3) -> list[Json]:
        return [make() for _ in range(rng.randint(0, most))]

    def name() -> str:
        return rng.choice(NAMES)

    def facts() -> list[Json]:
        return some(lambda: rng.choice(FACTS))

    def entity() -> Json:
        return {"name": name(), "entityType": rng.choice(TYPES), "observations": facts()}

    def relation() -> Json:
        pool = rng.choice([NAMES, NAMES[:2], NAMES[-2:]])
        return {"from": rng.choice(pool), "to": rng.choice(pool), "relationType": rng.choice(TYPES[1:3])}

    def query() -> str:
        text = rng.choice(NAMES + TYPES + FACTS)[rng.randint(0, 2) :][: rng.randint(1, 8)]
        return rng.choice([text, text.upper(), text.lower(), rng.choice(QUERIES)])

    calls: list[tuple[str, Json]] = [
        ("create_entities", {"entities": some(entity, 6)}),
        ("create_relations", {"relations": some(relation, 6)}),
        ("add_observations", {"observations": some(lambda: {"entityName": name(), "contents": facts()})}),
        ("delete_entities", {"entityNames": some(name)}),
        ("delete_observations", {"deletions": some(lambda: {"entityName": name(), "observations": facts()})}),
        ("delete_relations", {"relations": some(relation)}),
        ("read_graph", {}),
        ("search_nodes", {"query": query()}),
        ("open_nodes", {"names": some(name, 5)}),
    ]
    tool, arguments = rng.choice(calls)
    if rng.random() < 0.1:
        spoil(rng, arguments)
    return tool, arguments


def spoil(rng: Random, fields: dict[str, Json]) -> None:
    """Adds, removes or mistypes a field, as a model might."""
    key = rng.choice([*fields, "extra"])
    value = fields.get(key)
    if isinstance(value, list) and value and isinstance(value[-1], dict) and rng.random() < 0.5:
        spoil(rng, value[-1])
    elif rng.random() < 0.3:
        fields.pop(key, None)
    else:
        fields[key] = rng.choice(WRONG)


def shape(schema: Json) -> Json:
    """What a JSON schema asks for, without its prose."""
    fields = {name: shape(field) for name, field in schema.get("properties", {}).items()}
    items = shape(schema["items"]) if "items" in schema else None
    return schema.get("type", "object"), fields, items, sorted(schema.get("required", []))


def offers(server: Client) -> Json:
    tools = {
        tool["name"]: (
            shape(tool["inputSchema"]),
            # Ours admits an error's report as a second choice.
            shape(tool["outputSchema"].get("anyOf", [tool["outputSchema"]])[0]),
            tool["annotations"].get("readOnlyHint", False),
        )
        for tool in server.ask("tools/list")["tools"]
    }
    resources = [(it["uri"], it["name"], it["mimeType"]) for it in server.ask("resources/list")["resources"]]
    return tools, resources, server.ask("resources/read", uri=URI)["contents"]


def expect_same(what: str, ours: Json, official: Json) -> None:
    if ours != official:
        sys.exit(f"{what}\n    ours: {ours!r}\nofficial: {official!r}".replace("n" * 2000, "n…n"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ours")
    parser.add_argument("official")
    parser.add_argument("seed", type=int, nargs="?", default=0)
    parser.add_argument("calls", type=int, nargs="?", default=2000)
    args = parser.parse_args()
    rng = Random(args.seed)
    outcomes: Counter[str] = Counter()

    with TemporaryDirectory() as folder:
        file = Path(folder, "memory.jsonl")
        with serve(["node", args.official], file) as official:
            for _ in range(100):
                official.call(*random_call(rng))
            with serve([args.ours], file) as ours:
                expect_same("the tools or the imported graph differ", offers(ours), offers(official))
                for number in range(args.calls):
                    tool, arguments = random_call(rng)
                    what = f"seed {args.seed}, call {number}: {tool} {arguments!r}"
                    answer = official.call(tool, arguments)
                    expect_same(what, ours.call(tool, arguments), answer)
                    outcomes["errors" if answer is None else "results"] += 1
                expect_same("the last graphs differ", offers(ours), offers(official))
        # The official server has rewritten the file since it was imported, which `memory` remarks on.
        exported = subprocess.check_output([args.ours, "export"], env=environment(file))
        expect_same("the export differs from the file", exported.removesuffix(b"\n"), file.read_bytes())
    print(f"seed {args.seed}: the servers agree on {outcomes['results']} results and {outcomes['errors']} errors")


if __name__ == "__main__":
    main()
