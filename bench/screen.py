"""The real app in a terminal: how soon it shows things, and what it costs to keep open."""

import os
import random
import shutil
import statistics
import sys
import time

from bench.agents import call_event, open_sessions, spool_of, working
from bench.indexing import INDEX, corpus, forget
from bench.measuring import TURNWATCH, p95, row, run
from bench.terminal import Terminal
from tests.support.native import append, header, line

EMPTY_APP = """
from textual.app import App
from textual.widgets import Static
class Empty(App):
    def compose(self):
        yield Static("ready")
Empty().run()
"""
PAUSES = random.Random(1)  # uneven, so that samples do not keep step with the app's ticks


def fresh(scratch, name):
    shutil.rmtree(scratch / name, ignore_errors=True)
    (scratch / name).mkdir(parents=True)
    return scratch / name


def milliseconds(work, seconds, limit, what="p95 "):
    row(work, f"{what}{seconds * 1000:.0f} ms", f"{limit} ms", seconds * 1000 <= limit)


def launch(scratch):
    home = corpus(scratch, "2000MB")
    open_sessions(home, 10)
    run(INDEX, home)
    times = {"ready": [], "agent-9": []}
    for _ in range(9):
        for command, text in (([sys.executable, "-c", EMPTY_APP], "ready"), (TURNWATCH, "agent-9")):
            with Terminal(command, home) as app:
                times[text].append(app.seconds_until(text, app.launched))
    empty, ours = map(statistics.median, times.values())
    row(
        "Launch to the list, 2 GB indexed",
        f"{ours / empty:.2f} × an empty app ({ours:.2f} s)",
        "2 ×",
        ours <= 2 * empty,
    )
    forget(home)


def key_times(app, count):
    samples = []
    for number in range(count):
        app.drain(PAUSES.uniform(0.05, 0.1))
        samples.append(app.seconds_from_keys("jk"[number % 2], f"/in-{1 - number % 2}-"))
    return samples


def append_to_pixels(app, path, number, pause):
    app.drain(pause)
    began = time.perf_counter()
    ended = line("call_ended", call=str(number - 1), time=time.time())
    append(path, ended, line("call_started", call=str(number), summary=f"mark{number}x", time=time.time()))
    return app.seconds_until(f"mark{number}x", began)


def latency(scratch):
    home = fresh(scratch, "live")
    probe, *others = open_sessions(home, 51)
    with Terminal(TURNWATCH, home) as app, working(others, rate=20):
        app.seconds_until("agent-9", app.launched)
        app.drain(3)
        samples = [append_to_pixels(app, probe, number, PAUSES.uniform(0.02, 0.1)) for number in range(200)]
        milliseconds("Append to pixels, 50 sessions at 20 events a second", p95(samples), 100)
        milliseconds("Key to repaint, under that load", p95(key_times(app, 200)), 50)


def first_append(scratch):
    """Each append comes when the file is no longer polled, so the file watch has to tell of it."""
    home = fresh(scratch, "silent")
    probe, *_ = open_sessions(home, 50)
    with Terminal(TURNWATCH, home) as app:
        app.seconds_until("agent-9", app.launched)
        app.drain(3)
        samples = [append_to_pixels(app, probe, number, PAUSES.uniform(1.3, 1.6)) for number in range(60)]
    milliseconds("The first append after a silence, to pixels", p95(samples), 100)


def keys_while_indexing(scratch):
    home = corpus(scratch, "2000MB")
    forget(home)
    open_sessions(home, 10)
    with Terminal(TURNWATCH, home) as app:
        app.seconds_until("agent-9", app.launched)
        samples = key_times(app, 80)
        if not app.process.children():
            raise SystemExit("the index was done before the keys were: the figure would flatter")
    milliseconds("Key to repaint, during a cold index of 2 GB", p95(samples), 50)
    forget(home)


def idle(scratch):
    home = corpus(scratch, "10000")
    for path in home.rglob("*.jsonl"):  # a corpus that was only just written would be polled as recent
        os.utime(path, (time.time() - 2 * 86400,) * 2)
    open_sessions(home, 50)
    share = idle_share(home)
    row("Idle, 50 open sessions and 10,000 old ones", f"{share:.2%} of a core", "1%", share <= 0.01)
    forget(home)


def idle_crowd(scratch):
    home = fresh(scratch, "crowd")
    open_sessions(home, 5000)
    share = idle_share(home)
    row("Idle, 5,000 live sessions", f"{share:.2%} of a core", "3%", share <= 0.03)


def idle_share(home):
    run(INDEX, home)
    with Terminal(TURNWATCH, home) as app:
        app.seconds_until("agent-", app.launched)
        app.drain(15)
        before, seconds = sum(app.process.cpu_times()[:4]), 300  # long enough for a scan of all the files
        app.drain(seconds)
        return (sum(app.process.cpu_times()[:4]) - before) / seconds


def long_session(scratch):
    for shape, per_turn in (("one turn", 200_000), ("5,000 turns", 40)):
        home = fresh(scratch, "long")
        open_sessions(home, 1)
        start = time.time() - 3600
        events = [header("long")]
        for number in range(200_000):
            if number % per_turn == 0:
                events += [line("turn_ended", time=start)] * bool(number) + [
                    line("prompt", text="more", time=start)
                ]
            events.append(call_event(number, time=start))
        append(spool_of(home) / "long.jsonl", *events, line("reply", text="done"), line("turn_ended"))
        run(INDEX, home)
        with Terminal(TURNWATCH, home) as app:
            app.seconds_until("/in-0-", app.launched)
            app.drain(1)
            opened = app.seconds_from_keys("j", "case199998")
            app.seconds_from_keys("\t", "")
            pages = [app.seconds_from_keys("\x1b[5~", "✓") for _ in paced(app, 100)]
        measured = f"{opened * 1000:.0f} ms; slowest of 100 pages {max(pages) * 1000:.0f} ms"
        row(f"Open and scroll 200,000 events in {shape}", measured, "200 ms", max(opened, *pages) <= 0.2)


def paced(app, count):
    for number in range(count):
        app.drain(0.05)
        yield number


def many_errors(scratch):
    home = fresh(scratch, "errors")
    open_sessions(home, 1)
    codes, start = ("llm.rate_limit", "llm.provider", "tool.execution", "llm.auth"), time.time() - 40 * 86400
    for session in range(1000):
        errors = (
            line(
                "error",
                code=codes[n % 4],
                fatal=n % 50 == 0,
                time=start + n,
                message=f"request r{n}x timed out",
            )
            for n in range(session * 1000, session * 1000 + 1000)
        )
        append(spool_of(home) / f"old{session}.jsonl", header(f"old{session}"), *errors)
    run(INDEX, home)
    # Each query's first page holds a text that the page before it does not.
    queries = {
        "": "r999999x timed",
        "code:llm.auth": "r999947x timed",
        "fatal timed": "r999500x timed",
        "r1234x": "r1234x timed",
        "timed r1234x": "r1234x timed",
        "session:old7 fatal": "r799950x timed",
        "project:nowhere": "No error matches",
    }
    times = {}
    for query, shown in queries.items():
        with Terminal(TURNWATCH, home) as app:
            app.seconds_until("agent-0", app.launched)
            app.drain(1)
            times[query] = app.seconds_from_keys("e", "r999999x")
            if query:
                app.seconds_from_keys("/", "")
                app.drain(3)
                times[query] = app.seconds_from_keys(f"\x1b[200~{query}\x1b[201~", shown)
    slowest = max(times, key=times.get)
    milliseconds(
        "Filter 1,000,000 errors", times[slowest], 200, f"slowest of {len(times)} queries (`{slowest}`): "
    )


def memory(scratch):
    home = fresh(scratch, "million")
    paths = open_sessions(home, 50)
    sizes = []
    with Terminal(TURNWATCH, home) as app:
        app.seconds_until("agent-9", app.launched)
        for start in range(0, 20_000, 50):
            for path in reversed(paths):
                events = (call_event(number, time=time.time()) for number in range(start, start + 48))
                append(path, *events, line("turn_ended"), line("prompt", text=f"round{start}x"))
            app.seconds_until(f"round{start}x", time.perf_counter())
            sizes.append(app.process.memory_info().rss / (1 << 20))
    quarter, half, whole = (max(sizes[: len(sizes) // part]) for part in (4, 2, 1))
    measured = f"{quarter:.0f}, {half:.0f} and {whole:.0f} MiB after a quarter, half and all"
    row("A million live events", measured, "levels off, under 200 MiB", whole < 200 and whole < half * 1.1)
