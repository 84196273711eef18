#!/usr/bin/env python3
"""Fails if the checkout's public API lacks anything that the latest release's has.

    [RELEASE=VERSION] scripts/check_api.py [FEATURE...]

Both crates are documented as rustdoc JSON: with no feature, with each one, and with all. An argument
names one such build, as `none`, a feature or `all`. Each API is then reduced to facts, such as "this
path is a function with this signature" or "this type is Send". Every fact of the release must still
hold, under no more conditions than it had. So private modules and types can change freely.

The check errs towards strictness: a renamed type parameter, or a parameter that has become generic,
counts as a changed signature. It cannot see the auto traits of a returned `impl Trait`, which
tests/api.rs holds.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Json = Any
# Each fact, with the bounds under which it holds.
Facts = dict[str, frozenset[str]]

CHECKOUT = Path(__file__).resolve().parent.parent
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", CHECKOUT / "target")).resolve()

# Stable Rust cannot name these, and a type can move its `Drop` to a field without a user noticing.
IGNORED_TRAITS = ("::Freeze", "::UnsafeUnpin", "::StructuralPartialEq", "::TrivialClone", "::Drop")


def kind_of(item: Json) -> tuple[str, Json]:
    [(kind, inner)] = item["inner"].items()
    return kind, inner


class Api:
    """One build's public items. Types go by a public path, which is the release's where possible."""

    def __init__(self, doc: Json, released: "Api | None" = None) -> None:
        self.doc = doc
        self.items: dict[str, Json] = dict(self.walk(self.item(doc["root"]), "leasehold"))
        old = released.items if released else {}
        worst_first = sorted(self.items, key=lambda path: (path in old, -len(path), path))
        self.names = {self.items[path]["id"]: path for path in worst_first}

    def item(self, number: int) -> Json:
        return self.doc["index"].get(str(number))

    def walk(self, module: Json, path: str) -> Iterator[tuple[str, Json]]:
        for item in map(self.item, module["inner"]["module"]["items"]):
            name = item["name"]
            if use := item["inner"].get("use"):
                item, name = self.item(use["id"]), use["name"]
                if item is None:
                    # It comes from another crate, or is hidden.
                    continue
                if use["is_glob"]:
                    yield from self.walk(item, path)
                    continue
            yield f"{path}::{name}", item
            if "module" in item["inner"]:
                yield from self.walk(item, f"{path}::{name}")

    def name(self, number: int) -> str:
        known = self.doc["paths"].get(str(number))
        foreign = known and known["crate_id"] != 0
        return self.names.get(number) or ("::".join(known["path"]) if foreign else "(private)")

    def show(self, node: Json) -> str:
        """A type, a bound or a signature as text, without what depends on where it was written."""
        if isinstance(node, list):
            return ", ".join(map(self.show, node))
        if not isinstance(node, dict):
            return str(node)
        if "id" in node and "path" in node:
            return f"{self.name(node['id'])}{self.show(node['args'] or '')}"
        if "angle_bracketed" in node:
            inside = node["angle_bracketed"]["args"] + node["angle_bracketed"]["constraints"]
            return f"<{self.show(inside)}>" if inside else ""
        if "is_c_variadic" in node:
            inputs = [("self: " if name == "self" else "") + self.show(ty) for name, ty in node["inputs"]]
            return f"({', '.join(inputs)}) -> {self.show(node['output'] or '()')}"
        parts = {key: value for key, value in node.items() if value and value != "none"}
        if len(parts) == 1 and parts.keys() <= {"type", "resolved_path", "generic", "primitive", "trait"}:
            return self.show(*parts.values())
        return " ".join(key if value is True else f"{key}({self.show(value)})" for key, value in parts.items())

    def generics(self, generics: Json) -> tuple[str, frozenset[str]]:
        """The parameters, and their bounds, whether those are written inline or after `where`."""
        parameters, bounds = [], set()
        for parameter in generics["params"]:
            name, kind = parameter["name"], parameter["kind"]
            details = kind.get("type", {})
            if details.get("is_synthetic"):
                continue
            parameters.append(name + (f" = {self.show(details['default'])}" if details.get("default") else ""))
            bounds |= {f"{name}: {self.show(bound)}" for bound in details.get("bounds", [])}
            bounds |= {f"{name}: {other}" for other in kind.get("lifetime", {}).get("outlives", [])}
        for predicate in generics["where_predicates"]:
            if bounded := predicate.get("bound_predicate"):
                bounds |= {f"{self.show(bounded['type'])}: {self.show(bound)}" for bound in bounded["bounds"]}
            else:
                bounds.add(self.show(predicate))
        # `?Sized` lifts a condition, so it belongs with what must stay.
        lifted = {bound for bound in bounds if "modifier(maybe)" in bound}
        parameters += sorted(lifted)
        return (f"<{', '.join(parameters)}>" if parameters else ""), frozenset(bounds - lifted)

    def facts(self) -> Facts:
        facts: Facts = {}
        for path, item in self.items.items():
            facts[f"{path} is the {kind_of(item)[0]} {self.names[item['id']]}"] = frozenset()
            if path == self.names[item["id"]]:
                facts.update(self.describe(path, item, frozenset()))
        return facts

    def describe(self, path: str, item: Json, outer: frozenset[str]) -> Iterator[tuple[str, frozenset[str]]]:
        kind, inner = kind_of(item)
        parameters, bounds = self.generics(inner["generics"]) if "generics" in inner else ("", frozenset())
        bounds |= outer
        members: list[int] = []
        facts = [kind]
        if kind == "function":
            header = inner["header"]
            facts = [f"{'async ' * header['is_async']}{'unsafe ' * header['is_unsafe']}fn{self.show(inner['sig'])}"]
            facts += ["is const"] * header["is_const"]
        elif kind == "struct_field":
            facts = [self.show(inner)]
        elif kind in ("type_alias", "constant", "static", "assoc_const", "assoc_type"):
            facts = [f"{kind} {self.show(inner['type'])}"]
        elif kind == "trait":
            members = inner["items"]
            required = [member["name"] for member in map(self.item, members) if is_required(member)]
            facts += [f"requires {sorted(required)} and [{self.show(inner['bounds'])}]"]
            facts += ["is dyn compatible"] * inner["is_dyn_compatible"]
        elif kind in ("struct", "enum", "variant"):
            shape, members, is_whole = members_of(inner)
            facts = [f"{kind} {shape}"] if members or is_whole else [kind]
            # A user may match or construct such a type, which one more member would break.
            if is_whole and "non_exhaustive" not in str(item["attrs"]):
                facts += [f"has exactly {sorted(self.item(member)['name'] for member in members)}"]
            if kind == "enum":
                # A variant's position shows in a cast, and in a derived order.
                facts += [f"has {self.item(member)['name']} at {at}" for at, member in enumerate(members)]

        yield from ((f"{path}{parameters}: {fact}", bounds) for fact in facts)
        for member in map(self.item, members):
            yield from self.describe(f"{path}::{member['name']}", member, bounds)
        if kind in ("struct", "enum", "trait"):
            for block in map(self.item, inner.get("impls") or inner.get("implementations", [])):
                yield from self.describe_impl(block["inner"]["impl"])

    def describe_impl(self, block: Json) -> Iterator[tuple[str, frozenset[str]]]:
        if block["blanket_impl"] or block["is_negative"]:
            return
        parameters, bounds = self.generics(block["generics"])
        subject, members = self.show(block["for"]), map(self.item, block["items"])
        if block["trait"]:
            trait = self.show(block["trait"])
            subject = f"impl{parameters} {trait} for {subject}"
            if trait.endswith(IGNORED_TRAITS) or "(private)" in subject:
                return
            yield subject, bounds
        for member in members:
            # The trait fixes the signatures of its methods.
            if not block["trait"] or "assoc_type" in member["inner"]:
                yield from self.describe(f"{subject}::{member['name']}", member, bounds)


def is_required(member: Json) -> bool:
    inner = kind_of(member)[1]
    return not (inner.get("has_body") or inner.get("value") or ("bounds" in inner and inner["type"]))


def members_of(inner: Json) -> tuple[str, list[int], bool]:
    """The shape of a struct, an enum or a variant, its public members, and whether those are all."""
    if "variants" in inner:
        return "with variants", inner["variants"], not inner["has_stripped_variants"]
    if isinstance(inner["kind"], str):
        return "without fields", [], True
    shape, body = next(iter(inner["kind"].items()))
    if shape == "tuple":
        return "with numbered fields", [field for field in body if field is not None], None not in body
    return "with named fields", body["fields"], not body["has_stripped_fields"]


def cargo(crate: Path, *arguments: str, **variables: str) -> str:
    environment = os.environ | {"CARGO_TARGET_DIR": str(TARGET)} | variables
    done = subprocess.run(["cargo", *arguments], cwd=crate, env=environment, stdout=subprocess.PIPE, check=False)
    if done.returncode != 0:
        sys.exit(f"cargo {arguments[0]} failed in {crate}")
    return done.stdout.decode()


def features_of(crate: Path) -> dict[str, list[str]]:
    packages = json.loads(cargo(crate, "metadata", "--no-deps", "--format-version=1"))["packages"]
    return next(dict(package["features"]) for package in packages if package["name"] == "leasehold")


def feature_facts(features: dict[str, list[str]]) -> Facts:
    facts = [f"there is a feature {name}" for name in features]
    facts += [f"{name} enables {other}" for name in features for other in features[name] if other in features]
    return dict.fromkeys(facts, frozenset())


def document(crate: Path, build: str) -> Json:
    flags = {"none": [], "all": ["--all-features"]}.get(build, ["--features", build])
    output = TARGET / "doc" / "leasehold.json"
    output.unlink(missing_ok=True)
    with tempfile.TemporaryDirectory(dir=TARGET) as scratch:
        # JSON output is unstable. Unlocking it for all of Cargo would rebuild some dependencies.
        rustdoc = Path(scratch) / "rustdoc"
        rustdoc.write_text('#!/bin/sh\nRUSTC_BOOTSTRAP=1 exec rustdoc "$@"\n', encoding="utf-8")
        rustdoc.chmod(0o755)
        command = ["rustdoc", "--quiet", "--package=leasehold", "--lib", "--no-default-features", *flags]
        # Cargo does not know of the JSON. A flag that is new each time keeps it from skipping the run.
        options = ["-Zunstable-options", "--output-format=json", "--cap-lints=allow", f"--cfg=run_{os.getpid()}"]
        cargo(crate, *command, "--", *options, RUSTDOC=str(rustdoc))
    return json.loads(output.read_bytes())


def report(title: str, released: Facts, current: Facts) -> bool:
    """Prints the facts that no longer hold, and returns whether all still do."""
    lost = [f"gone or changed: {fact}" for fact in released if fact not in current]
    for fact, bounds in released.items():
        lost += [f"now needs {bound}: {fact}" for bound in sorted(current.get(fact, bounds) - bounds)]
    print(f"{title}: {len(released)} facts, {len(lost)} broken", *lost, sep="\n    ", flush=True)
    return not lost


def main(builds: list[str]) -> None:
    release = os.environ.get("RELEASE", "0.2.0")
    source = Path(subprocess.check_output([CHECKOUT / "scripts" / "released", release], text=True).strip())
    features = features_of(source)
    if not report("features", feature_facts(features), feature_facts(features_of(CHECKOUT))):
        sys.exit(1)
    holds = True
    for build in builds or ["none", *(name for name in features if name != "default"), "all"]:
        released = Api(document(source, build))
        current = Api(document(CHECKOUT, build), released)
        holds &= report(f"with {build}", released.facts(), current.facts())
    sys.exit(0 if holds else 1)


if __name__ == "__main__":
    main(sys.argv[1:])
