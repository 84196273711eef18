"""Times `memory` and the official server on one large graph, as a client sees them.

Each call goes to one server and then to the other, and their answers have to be the same. A figure is
the median of the calls, after one that is not timed. The disk is flushed before each call, or our sync
would also wait for the whole file that the official server has just written without one.
"""

import argparse
import json
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from random import Random
from statistics import median
from tempfile import TemporaryDirectory

from client import Json, serve

SYLLABLES = [first + second for first in "bdfgklmnprstvz" for second in "aeiou"]


def word(rng: Random) -> str:
    return "".join(rng.choices(SYLLABLES, k=3))


def entity(rng: Random, name: str) -> Json:
    facts = [" ".join(word(rng) for _ in range(5)).capitalize() for _ in range(3)]
    return {"name": name, "entityType": rng.choice(["person", "project", "place"]), "observations": facts}


def lines(rng: Random, names: list[str]) -> Iterator[Json]:
    for name in names:
        yield {"type": "entity", **entity(rng, name)}
    for name in names:
        yield {"type": "relation", "from": name, "to": rng.choice(names), "relationType": "works_with"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ours")
    parser.add_argument("official")
    parser.add_argument("size", type=int, nargs="?", default=100_000, help="entities, and as many relations")
    parser.add_argument("calls", type=int, nargs="?", default=15)
    args = parser.parse_args()
    rng = Random(0)
    names = [f"{word(rng).capitalize()} {number}" for number in range(args.size)]
    text = "\n".join(json.dumps(line, separators=(",", ":")) for line in lines(rng, names))

    cases: list[tuple[str, int, Callable[[], Json]]] = [
        ("open_nodes", 100, lambda: {"names": [rng.choice(names)]}),
        ("search_nodes", 3, lambda: {"query": word(rng)}),
        ("create_entities", 100, lambda: {"entities": [entity(rng, f"New {rng.random()}")]}),
        ("delete_entities", 100, lambda: {"entityNames": [names.pop(rng.randrange(len(names)))]}),
    ]
    with TemporaryDirectory() as folder:
        our_file, official_file = Path(folder, "ours.jsonl"), Path(folder, "official.jsonl")
        for file in our_file, official_file:
            file.write_text(text)
        began = time.perf_counter()
        with serve([args.ours], our_file):
            print(f"first start, importing {len(text) / 1e6:.1f} MB: {time.perf_counter() - began:.2f} s")
        with serve(["node", args.official], official_file) as official:
            began = time.perf_counter()
            with serve([args.ours], our_file) as ours:
                print(f"later start: {time.perf_counter() - began:.2f} s")
                for tool, target, make_arguments in cases:
                    times: list[list[float]] = [[], []]
                    for _ in range(1 + args.calls):
                        arguments, answers = make_arguments(), []
                        for server, own_times in zip((ours, official), times, strict=True):
                            os.sync()
                            began = time.perf_counter()
                            answers.append(server.call(tool, arguments))
                            own_times.append(1000 * (time.perf_counter() - began))
                        assert answers[0] and answers[0] == answers[1], (tool, arguments, answers)
                    our_ms, official_ms = (median(own_times[1:]) for own_times in times)
                    print(
                        f"{tool}: ours {our_ms:.2f} ms, official {official_ms:.2f} ms, "
                        f"ratio {official_ms / our_ms:.1f} (target: at least {target})"
                    )


if __name__ == "__main__":
    main()
