"""`python -m bench [NAME...]` prints the table.

BENCH_DIR keeps the corpora between runs. BENCH_TRANSCRIPTS is a folder of real transcripts, like ~/.claude/projects.
"""

import os
import platform
import subprocess
import sys
import tempfile
from pathlib import Path

from bench import adapters, indexing, isolation, scaling, screen
from bench.measuring import environment


def fleet(scratch):
    for options in (
        [],
        ["--burst", "1"],
        ["--burst", "1", "--rate", "1500"],
        ["--burst", "1", "--hosts", "6", "--sessions", "300", "--rate", "600"],
    ):
        command = [sys.executable, "-m", "bench.fleet", *options]
        subprocess.run(command, env=environment(screen.fresh(scratch, "fleet")), check=True)


BENCHMARKS = {
    benchmark.__name__: benchmark
    for benchmark in (
        indexing.small,
        indexing.typical,
        indexing.real,
        indexing.peers,
        indexing.large,
        scaling.scaling,
        screen.launch,
        screen.latency,
        screen.first_append,
        screen.keys_while_indexing,
        isolation.huge_live_session,
        isolation.blocked_files,
        screen.idle,
        screen.idle_crowd,
        screen.long_session,
        screen.many_errors,
        screen.memory,
        adapters.adapters,
        fleet,
    )
}


def main(names):
    if unknown := set(names) - set(BENCHMARKS):
        sys.exit(f"no benchmark {', '.join(unknown)}: there are {', '.join(BENCHMARKS)}")
    print(
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}\n"
    )
    print("| Work | Measured | Target | |\n|---|---|---|---|", flush=True)
    with tempfile.TemporaryDirectory(prefix="turnwatch-bench-") as temporary:
        for name in names or BENCHMARKS:
            BENCHMARKS[name](Path(os.environ.get("BENCH_DIR") or temporary))


main(sys.argv[1:])
