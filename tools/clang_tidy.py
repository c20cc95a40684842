"""Runs clang-tidy, but not again on a file whose text, headers, flags and configuration have passed before."""

import hashlib
import json
import os
import re
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path

CLANG_TIDY = "clang-tidy"
STAMPS = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "upflow-lint")


@cache
def digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


@cache
def header_flags(compiler: str) -> list[str]:
    """What makes Clang read the standard headers of that GCC."""
    sysroot, libgcc = (
        subprocess.check_output([compiler, f"-print-{what}"], text=True).strip()
        for what in ("sysroot", "libgcc-file-name")
    )
    return [f"--sysroot={sysroot}", f"--gcc-install-dir={Path(libgcc).parent}"]


class Linter:
    def __init__(self, root: Path, build: Path) -> None:
        self.root, self.build = root, build
        self.commands = {
            Path(entry["file"]): entry for entry in json.loads((build / "compile_commands.json").read_text())
        }
        self.version = subprocess.run([CLANG_TIDY, "--version"], check=True, capture_output=True, text=True).stdout

    def command(self, source: Path) -> tuple[str, list[str]]:
        """The compiler, and its flags without the `-o OBJECT -c SOURCE` that ends them."""
        compiler, *flags = shlex.split(self.commands[source]["command"])
        return compiler, flags[: flags.index("-o")]

    def stamp(self, source: Path) -> Path | None:
        """Named after contents rather than paths, so that all checkouts share it. None if preprocessing fails."""
        compiler, flags = self.command(source)
        rule = subprocess.run([compiler, *flags, "-M", source], cwd=self.build, capture_output=True, text=True)
        if rule.returncode:
            return None
        inputs = [self.build / name for name in shlex.split(rule.stdout.replace("\\\n", " "))[1:]]
        inputs += [config for folder in source.parents if (config := folder / ".clang-tidy").exists()]
        settings = re.sub(r"(-I|-isystem )\S+ ", "", " ".join(flags))
        settings = settings.replace(str(self.build), "").replace(str(self.root), "")
        key = "\n".join([self.version, settings, str(source.relative_to(self.root)), *map(digest, inputs)])
        return STAMPS / hashlib.sha256(key.encode()).hexdigest()

    def check(self, source: Path) -> bool:
        if source not in self.commands:
            print(f"{source}: no CMake target compiles this file", flush=True)
            return False
        stamp = self.stamp(source)
        if stamp and stamp.exists():
            return True
        compiler, flags = self.command(source)
        command = [CLANG_TIDY, "--quiet", str(source), "--", *flags, *header_flags(compiler)]
        done = subprocess.run(command, cwd=self.build, capture_output=True, text=True)
        print(done.stdout + done.stderr if done.returncode else f"  {source.relative_to(self.root)}", flush=True)
        if stamp and not done.returncode:
            with suppress(OSError):  # An unwritable cache costs only time.
                STAMPS.mkdir(parents=True, exist_ok=True)
                stamp.touch()
        return not done.returncode

    def check_all(self, sources: list[Path], jobs: int) -> bool:
        with ThreadPoolExecutor(jobs) as pool:
            return all(list(pool.map(self.check, sources)))
