"""Indexing a large history, beside the floor and beside other tools."""

import json
import os
import shutil
import subprocess
import sys
from collections import Counter, defaultdict
from pathlib import Path

from bench.make_corpus import Corpus
from bench.measuring import TURNWATCH, middle, row, run
from bench.real_counts import true_counts
from bench.typical_corpus import Rollouts, Transcripts

FLOOR = [sys.executable, str(Path(__file__).with_name("floor.py"))]
CODEX_FLOOR = [sys.executable, str(Path(__file__).with_name("floor_codex.py"))]
INDEX = [*TURNWATCH, "sessions", "--all", "--json"]
# Some tools phone home whatever they are told, and one leaves a daemon.
OFFLINE = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--mount-proc", "--kill-child"]


def corpus(scratch, name):
    """A HOME with Claude Code transcripts: `200MB`, `2000MB`, or so many one-turn sessions."""
    home = scratch / name
    if not (home / "truth.json").exists():
        shutil.rmtree(home, ignore_errors=True)
        made, projects = Corpus(seed=1), home / ".claude" / "projects"
        if name.endswith("MB"):
            while made.truth["bytes"] < int(name[:-2]) * 1e6:
                made.write_session(projects)
        else:
            for _ in range(int(name)):
                made.write_session(projects, turns=1)
        (home / "truth.json").write_text(json.dumps(made.truth))
    return home


def typical_corpus(scratch, kind):
    """A HOME with 200 MB of one agent's files."""
    home = scratch / f"typical-{kind.__name__.lower()}"
    if not (home / "truth.json").exists():
        shutil.rmtree(home, ignore_errors=True)
        made = kind(seed=1)
        while made.truth["bytes"] < 200e6:
            made.write_file(home)
        (home / "truth.json").write_text(json.dumps(made.truth))
    return home


def real_corpus(scratch):
    """A HOME that links to the transcripts in BENCH_TRANSCRIPTS, if that is set. They are only read."""
    if not os.environ.get("BENCH_TRANSCRIPTS"):
        return None
    folder, home = Path(os.environ["BENCH_TRANSCRIPTS"]).resolve(), scratch / "real"
    truth = true_counts(folder)
    if not truth["bytes"]:
        raise SystemExit(f"BENCH_TRANSCRIPTS: no transcript is in {folder}")
    shutil.rmtree(home, ignore_errors=True)  # it does not follow the link
    (home / ".claude").mkdir(parents=True)
    (home / ".claude" / "projects").symlink_to(folder)
    (home / "truth.json").write_text(json.dumps(truth))
    return home


def forget(home):
    for entry in home.glob(".*"):
        if entry.name not in (".claude", ".codex"):
            shutil.rmtree(entry) if entry.is_dir() else entry.unlink()


def check_counts(home):
    found = Counter()
    with open(home / "output") as output:
        for session in map(json.loads, output):
            found.update(sessions=1, turns=session["prompts"], compactions=session["compactions_ok"])
            found.update(tool_calls=session["tool_calls"], tool_failures=session["tool_failures"])
            found.update(output_tokens=session["output_tokens"] or 0)
    run([*TURNWATCH, "errors", "--json", "--group", "-q", "fatal"], home)
    found["failed_turns"] = sum(
        json.loads(group)["count"] for group in (home / "output").read_text().splitlines()
    )
    truth = json.loads((home / "truth.json").read_text())
    if any(found[key] != truth[key] for key in truth.keys() - {"bytes", "lines"}):
        raise SystemExit(f"wrong counts: {dict(found)}, not {truth}")
    return truth


def cold_and_warm(home, rounds, floor=FLOOR):
    """Interleaved, so that a change in the machine's speed hits all three alike."""
    floors, colds, warms = [], [], []
    run([*floor, home], home)  # into the page cache
    for _ in range(rounds):
        forget(home)
        floors.append(run([*floor, home], home))
        colds.append(run(INDEX, home))
        check_counts(home)
        warms.append(run(INDEX, home))
    return middle(floors), middle(colds), middle(warms)


def small(scratch):
    home = corpus(scratch, "200MB")
    floor, cold, warm = cold_and_warm(home, 7)
    ratio, warm_ratio = cold.seconds / floor.seconds, warm.seconds / floor.seconds
    row("The floor: decoding 200 MB", f"{floor.seconds:.2f} s")
    measured = f"{ratio:.2f} × floor ({cold.seconds:.2f} s), {cold.mebibytes:.0f} MiB"
    row(
        "Cold `sessions --all --json`, 200 MB", measured, "3 ×, 120 MiB", ratio <= 3 and cold.mebibytes <= 120
    )
    row(
        "The same, nothing new",
        f"{warm_ratio:.2f} × floor ({warm.seconds:.2f} s)",
        "0.7 ×",
        warm_ratio <= 0.7,
    )


def beside_floor(floor, cold):
    ratio = cold.seconds / floor.seconds
    return f"{ratio:.2f} × floor ({cold.seconds:.2f} s to {floor.seconds:.2f} s), {cold.mebibytes:.0f} MiB"


def typical(scratch):
    for agent, kind, its_floor in (("Claude Code", Transcripts, FLOOR), ("Codex", Rollouts, CODEX_FLOOR)):
        floor, cold, _ = cold_and_warm(typical_corpus(scratch, kind), 5, its_floor)
        row(f"Cold, 200 MB in the proportions of real {agent} files", beside_floor(floor, cold))


def real(scratch):
    if not (home := real_corpus(scratch)):
        row("Cold, real transcripts", "not run: set BENCH_TRANSCRIPTS to a folder of them")
        return
    floor, cold, warm = cold_and_warm(home, 5)
    size = json.loads((home / "truth.json").read_text())["bytes"]
    met = cold.seconds <= 2 * floor.seconds and cold.mebibytes <= 80
    row(f"Cold, {size / 1e6:.0f} MB of real transcripts", beside_floor(floor, cold), "2 ×, 80 MiB", met)
    row("The same, nothing new", f"{warm.seconds / floor.seconds:.2f} × floor ({warm.seconds:.2f} s)")


def large(scratch):
    """Each corpus takes turns with the smaller ones that it is compared to."""
    sizes, colds = {}, defaultdict(list)
    for name in ["200MB", "2000MB", "200MB", "2500", "10000", "2500"] * 3:
        home = corpus(scratch, name)
        forget(home)
        run([*FLOOR, home], home)  # into the page cache
        colds[name].append(run(INDEX, home))
        sizes[name] = check_counts(home)["bytes"]
    cold = {name: middle(runs) for name, runs in colds.items()}
    per_byte = {name: cold[name].seconds / sizes[name] for name in cold}
    for label, name, smaller, of in (
        ("2 GB", "2000MB", "200MB", "200 MB"),
        ("10,000 small sessions", "10000", "2500", "2,500 of them"),
    ):
        growth, memory = per_byte[name] / per_byte[smaller], cold[name].mebibytes / cold["200MB"].mebibytes
        measured = (
            f"{cold[name].seconds:.1f} s for {sizes[name] / 1e6:.0f} MB: {growth:.2f} × the time per byte"
        )
        measured += f" of {of}; {memory:.2f} × the memory for 200 MB"
        row(f"Cold, {label}", measured, "1 ×, 1.5 ×", growth <= 1 and memory <= 1.5)
    row(
        "Small sessions beside large ones", f"{per_byte['10000'] / per_byte['200MB']:.2f} × the time per byte"
    )


def peers(scratch):
    home = real_corpus(scratch) or corpus(scratch, "200MB")
    size = json.loads((home / "truth.json").read_text())["bytes"]
    commands = {
        "ccusage": ["claude", "session", "--json", "--offline"],
        "lnav": ["-n", "-c", ";SELECT count(*) FROM all_logs", *map(str, home.glob(".claude/projects/*"))],
        "agentsview": ["sync"],
    }
    isolated = (
        shutil.which("unshare") and subprocess.run([*OFFLINE, "true"], capture_output=True).returncode == 0
    )
    for name, arguments in commands.items():
        if not (shutil.which(name) and isolated):
            row(
                name,
                "not run: " + ("not installed" if isolated else "it cannot be cut off from the network here"),
            )
            continue
        floors, runs = [], []
        run([*FLOOR, home], home)  # into the page cache
        for _ in range(3):
            forget(home)
            floors.append(run([*FLOOR, home], home))
            runs.append(run([*OFFLINE, name, *arguments], home, AGENTSVIEW_NO_DAEMON="1"))
        peer = middle(runs)
        row(
            f"{name}, cold, {size / 1e6:.0f} MB",
            f"{peer.seconds / middle(floors).seconds:.1f} × floor, {peer.mebibytes:.0f} MiB",
        )
    forget(home)
