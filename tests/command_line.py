"""Where the built programs are, and how tests and benchmarks call the command line."""

import json
import os
import platform
import subprocess
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("UPFLOW_BUILD_DIR") or ROOT / "build")
DIGITS = ROOT / "plugin/examples/digits"
# The CPU target that every processor of this machine's architecture runs.
PLAINEST_TARGET = {"x86_64": "baseline", "aarch64": "neon"}[platform.machine()]


def execute(program: Path, *arguments: object, status: int | None = 0) -> subprocess.CompletedProcess[str]:
    """Fails with the program's own words unless it ends with `status`. None accepts 0 and 1."""
    command = [str(program), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=1800)
    if done.returncode not in ((0, 1) if status is None else (status,)):
        raise AssertionError(
            f"{' '.join(command)[:500]}\nexit {done.returncode}\n{done.stdout[-4000:]}{done.stderr[-4000:]}"
        )
    return done


class Upflow:
    path = BUILD / "bin/upflow"

    def __call__(self, *arguments: object, status: int | None = 0) -> subprocess.CompletedProcess[str]:
        return execute(self.path, *arguments, status=status)

    def json(self, *arguments: object, status: int | None = 0) -> Any:
        return json.loads(self(*arguments, "--json", status=status).stdout)

    def refusal(self, *arguments: object) -> str:
        """The message of a command that must exit with 1 and print no result."""
        done = self(*arguments, status=1)
        assert not done.stdout
        return done.stderr
