#!/usr/bin/env python3
"""Run libFuzzer targets one after another. A target's seeds come from seeds() in NAME_seeds.py."""

import argparse
import hashlib
import importlib
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parent))

LONGEST_INPUT = 16384
SECONDS_PER_INPUT = 10


def write_first_inputs(name: str, corpus: Path) -> None:
    """The seeds, and what has failed before."""
    finds = [path.read_bytes() for path in HERE.glob(f"finds/{name}/*")]
    corpus.mkdir(parents=True, exist_ok=True)
    for contents in (*importlib.import_module(f"{name}_seeds").seeds(), *finds):
        if len(contents) <= LONGEST_INPUT:
            (corpus / hashlib.sha1(contents).hexdigest()).write_bytes(contents)


def fuzz(name: str, build: Path, seconds: int) -> bool:
    """The corpus stays in the build folder, so each run goes on from the last."""
    corpus, found = build / "corpus" / name, build / "found" / name
    found.mkdir(parents=True, exist_ok=True)
    write_first_inputs(name, corpus)
    flags = {
        "max_total_time": seconds,
        "max_len": LONGEST_INPUT,
        "timeout": SECONDS_PER_INPUT,
        "entropic_scale_per_exec_time": 1,
        "artifact_prefix": f"{found}/",
        "print_final_stats": 1,
    }
    command = [build / f"test-bin/{name}_fuzzer", corpus]
    return subprocess.run([*map(str, command), *(f"-{flag}={value}" for flag, value in flags.items())]).returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help="the build folder of the fuzzers")
    parser.add_argument("--seconds", type=int, default=600, help="for each target")
    parser.add_argument("names", nargs="+", metavar="NAME")
    options = parser.parse_args()
    failed = [name for name in options.names if not fuzz(name, options.build, options.seconds)]
    for name in failed:
        print(f"{name}: fix what {options.build}/found/{name} shows, and keep the input in tests/fuzz/finds/{name}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
