#!/usr/bin/env python3
"""Check formatting, layering, clang-tidy's rules and Python's types. clang-tidy sees a header through its users."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

import clang_tidy
import include_rules

ROOT = Path(__file__).resolve().parent.parent
CLANG_FORMAT = "clang-format"
RUFF = [sys.executable, "-m", "ruff"]


def project_files(paths: list[Path]) -> list[str]:
    """The files at or under `paths` that git tracks or would track, relative to the root."""
    command = ["git", "ls-files", "--cached", "--others", "--exclude-standard", "--", *map(os.path.realpath, paths)]
    names = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout
    return sorted({name for name in names.splitlines() if (ROOT / name).is_file()})


def passes(command: list[str], files: list[str]) -> bool:
    return not files or subprocess.run([*command, *files], cwd=ROOT).returncode == 0


def includes_are_layered(files: list[str]) -> bool:
    found = [line for name in files for line in include_rules.violations(name, (ROOT / name).read_text())]
    sys.stdout.writelines(f"{line}\n" for line in found)
    return not found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="a configured build folder")
    parser.add_argument("--jobs", type=int, default=1, help="how many clang-tidy processes run at once")
    parser.add_argument("--format", action="store_true", help="rewrite the files' formatting, and check nothing")
    parser.add_argument("paths", nargs="*", type=Path, help="files or folders (default: the whole project)")
    options = parser.parse_args()

    files = project_files(options.paths)
    if not files:
        parser.error("no file of the project is at those paths")
    native = [name for name in files if name.endswith((".c", ".cc", ".h", ".hpp"))]
    python = [name for name in files if name.endswith(".py")]
    if options.format:
        sort_imports = [*RUFF, "check", "--select", "I", "--fix"]
        done = [passes([CLANG_FORMAT, "-i"], native), passes(sort_imports, python), passes([*RUFF, "format"], python)]
        return 0 if all(done) else 1

    typed = [name for name in python if not Path(name).name.startswith(("test_", "conftest"))]
    sources = [ROOT / name for name in native if name.endswith((".c", ".cc"))]
    results = {
        "clang-format": passes([CLANG_FORMAT, "--dry-run", "--Werror"], native),
        "includes": includes_are_layered(native),
        "ruff": passes([*RUFF, "check", "--quiet"], python),
        "ruff format": passes([*RUFF, "format", "--check", "--quiet"], python),
        "mypy": passes([sys.executable, "-m", "mypy", "--no-error-summary"], typed),
        "clang-tidy": clang_tidy.Linter(ROOT, options.build.resolve()).check_all(sources, options.jobs),
    }
    failed = [name for name, passed in results.items() if not passed]
    print(f"lint failed: {', '.join(failed)}" if failed else f"lint passed on {len(native) + len(python)} files")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
