"""The property tests at length: `python -m bench.fuzz SECONDS [FIRST_SEED]`. Keep what it finds as a test."""

import itertools
import logging
import os
import random
import sys
import tempfile
import time
from pathlib import Path

from tests.support.mutating import mutate, odd_query
from tests.support.properties import check_no_crash_and_no_control_character, check_query_runs_or_is_explained
from tests.support.recordings import by_format
from turnwatch.monitor.engine import Monitor


def one_round(seed, home):
    rng, paths = random.Random(seed), []
    for recordings in by_format().values():
        for recording in rng.choices(recordings, k=3):
            paths.append(home / f"{len(paths)}-{recording.name}")
            paths[-1].write_bytes(mutate(recording.read_bytes(), rng))
    check_no_crash_and_no_control_character(paths)
    with Monitor([str(paths[0])]) as monitor:
        monitor.catch_up()
        for _ in range(300):
            check_query_runs_or_is_explained(monitor, odd_query(rng))
    return len(paths)


def main(seconds, first_seed=0):
    logging.basicConfig(level=logging.DEBUG)  # where a decoder failed
    deadline, files, failed = time.monotonic() + seconds, 0, []
    for seed in itertools.count(first_seed):
        with tempfile.TemporaryDirectory() as home:
            os.environ.clear()
            os.environ["HOME"] = home
            try:
                files += one_round(seed, Path(home))
            except Exception:
                logging.exception("seed %d", seed)
                failed.append(seed)
        if time.monotonic() > deadline:
            break
    print(f"{files} mutated files, {(seed - first_seed + 1) * 300} queries; failing seeds: {failed}")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
