#!/usr/bin/env python3
"""Turns runs of the peers benchmark into the table and the chart of docs/performance.md.

    cargo bench --all-features --bench peers > run1.txt
    scripts/chart.py run1.txt run2.txt run3.txt

A ratio is the peer's time over ours within one run. The table gives the median and the range, over
the runs that have the case.
"""

import math
import re
import sys
from pathlib import Path
from statistics import median

DOCS = Path(__file__).resolve().parent.parent / "docs"

TARGETS: dict[str, dict[str, float]] = {
    "lock_uncontended": {"keyed_lock": 1},
    "lock_two_threads": {"keyed_lock": 1.5},
    "lock_hot_key": {"keyed_lock": 0.9},
    "lease_handoff": {"two_commits": 0.6},
    "session_hit": {"moka": 4, "dashmap": 0.8},
    "cache_hit": {"quick_cache": 1},
    "cache_hit_ttl": {"moka": 4},
    "cache_zipf": {"quick_cache": 1, "moka": 6},
    "snapshot_load": {"arc_swap": 1},
    "snapshot_reader": {"arc_swap_cache": 0.95, "rwlock_arc": 20},
    "store_get": {"rusqlite": 0.9},
    "store_write": {"rusqlite": 0.8, "json_file": 50},
    "store_write_64": {"rusqlite": 8},
    "store_find": {"rusqlite": 0.7},
    "store_scan": {"rusqlite": 0.9},
    "transaction": {"rusqlite": 0.7},
    "transaction_64": {"rusqlite": 4},
    "queue_one": {"honker": 0.8},
    "queue_64": {"honker": 4},
    "permit_uncontended": {"tokio_owned": 0.6},
    "pool_checkout": {"deadpool": 1},
    "rate_limit": {"governor": 0.7},
}

NANOSECONDS = {"ps": 1e-3, "ns": 1, "µs": 1e3, "ms": 1e6, "s": 1e9}


def read_run(path):
    """The middle estimate of each benchmark in criterion's output, in nanoseconds."""
    text = Path(path).read_text(encoding="utf-8")
    found = re.findall(r"^(\w+/\w+)\s+time:\s+\[\S+ \S+ (\S+) (\S+) ", text, re.MULTILINE)
    return {name: float(time) * NANOSECONDS[unit] for name, time, unit in found}


def compare(runs):
    for case, peers in TARGETS.items():
        for peer, target in peers.items():
            having = [run for run in runs if {f"{case}/leasehold", f"{case}/{peer}"} <= run.keys()]
            if not having:
                sys.exit(f"no run has results for {case} and {peer}")
            ours = [run[f"{case}/leasehold"] for run in having]
            ratios = [run[f"{case}/{peer}"] / time for run, time in zip(having, ours)]
            yield case, peer, target, median(ours), ratios


def number(value):
    return f"{value:.2f}" if value < 10 else f"{value:.0f}"


def duration(nanoseconds):
    unit = max((unit for unit, size in NANOSECONDS.items() if size <= nanoseconds), key=NANOSECONDS.get)
    return f"{nanoseconds / NANOSECONDS[unit]:.3g} {unit}"


def table(rows):
    lines = ["| Case | Our time | Peer | Ratio | Range | Target | |", "|---|--:|---|--:|--:|--:|---|"]
    for case, peer, target, ours, ratios in rows:
        verdict = "met" if median(ratios) >= target else "**missed**"
        lines.append(
            f"| `{case}` | {duration(ours)} | `{peer}` | {number(median(ratios))} "
            f"| {number(min(ratios))}–{number(max(ratios))} | {target} | {verdict} |"
        )
    return "\n".join(lines)


def chart(rows):
    def x(ratio):
        return round(410 + 60 * math.log2(ratio))

    bottom = 40 + 22 * len(rows)
    width = x(max(max(median(ratios), target) for _, _, target, _, ratios in rows)) + 60
    parts = [
        (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{bottom + 24}" '
            'font-family="sans-serif" font-size="12">'
        ),
        '<rect width="100%" height="100%" fill="white"/>',
        (
            '<text x="10" y="20">The peer\'s time over ours: right of 1 is quicker. '
            "A tick marks the target, and an orange bar misses it.</text>"
        ),
    ]
    for ratio in (0.5, 1, 2, 5, 10, 20, 50, 100):
        stroke = "#555" if ratio == 1 else "#ddd"
        parts.append(f'<path d="M{x(ratio)} 34V{bottom}" stroke="{stroke}"/>')
        parts.append(f'<text x="{x(ratio)}" y="{bottom + 15}" text-anchor="middle">{ratio}</text>')
    for row, (case, peer, target, _, ratios) in enumerate(rows):
        y, ratio = 40 + 22 * row, median(ratios)
        left, right = sorted([x(1), x(ratio)])
        fill = "#3b76af" if ratio >= target else "#e08a2e"
        parts += [
            f'<text x="10" y="{y + 12}">{case} / {peer}</text>',
            f'<rect x="{left}" y="{y + 1}" width="{max(right - left, 1)}" height="14" fill="{fill}"/>',
            f'<path d="M{x(target)} {y - 1}v18" stroke="black" stroke-width="2"/>',
            f'<text x="{max(right, x(target)) + 6}" y="{y + 12}">{number(ratio)}</text>',
        ]
    return "\n".join(parts + ["</svg>\n"])


def main(paths):
    if not paths:
        sys.exit(__doc__)
    rows = list(compare([read_run(path) for path in paths]))
    (DOCS / "ratios.svg").write_text(chart(rows), encoding="utf-8")
    page = DOCS / "performance.md"
    old_table = re.compile(r"^\| Case \| Our time .*\n(\|.*\n)*", re.MULTILINE)
    page.write_text(old_table.sub(table(rows) + "\n", page.read_text(encoding="utf-8")), encoding="utf-8")


if __name__ == "__main__":
    main(sys.argv[1:])
