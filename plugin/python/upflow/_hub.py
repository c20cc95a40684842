"""Models that are named hf://OWNER/REPO[@REVISION]/FILE, which huggingface_hub downloads into its cache.

The command line holds a copy of this file and runs it as a program, in a Python that need not have Upflow.
"""

import json
import os
import posixpath
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import unquote

_PREFIX = "hf://"
_NAME = re.compile(r"hf://(?P<repo>[^/@]+/[^/@]+)(@(?P<revision>refs/(pr|convert)/[^/]+|[^/]+))?/(?P<file>.*[^/])")


def _download(repo: str, file: str, revision: str | None) -> str:
    try:
        from huggingface_hub import hf_hub_download
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError("an hf:// name needs a package: pip install huggingface_hub") from error
    try:
        return hf_hub_download(repo, file, revision=revision)
    except Exception as error:  # Each version raises those of its own HTTP library.
        # When the cache lacks the file, the hub's refusal is only the cause of that error.
        reason = error.__cause__ if isinstance(error, FileNotFoundError) and error.__cause__ else error
        raise OSError(f"cannot download {file} of {repo}: {' '.join(str(reason).split())}") from error


def download(name: str, locations: Iterable[str] = ()) -> str:
    """Gives the model's path, once it and its external data at `locations` are in the cache."""
    parts = _NAME.fullmatch(name)
    if parts is None:
        raise ValueError(f"{name}: expected hf://OWNER/REPO/FILE or hf://OWNER/REPO@REVISION/FILE")
    repo, file = parts["repo"], posixpath.normpath(parts["file"])
    if file.endswith(".upflow"):
        raise ValueError(f"{name}: a precompiled model is machine code; if you trust it, download it and give its path")
    path = _download(repo, file, parts["revision"] and unquote(parts["revision"]))
    # The cache has a folder for each commit. The branch may move on before the data is asked for.
    commit = Path(path).parents[file.count("/")].name
    for location in map(posixpath.normpath, locations):
        if location.split("/")[0] not in ("", ".", ".."):  # The loader refuses the others.
            _download(repo, posixpath.join(posixpath.dirname(file), location), commit)
    return path


def local_path(path: "str | os.PathLike[str]") -> "str | os.PathLike[str]":
    """Downloads the model if `path` is an hf:// name. Any other path stays as it is."""
    if not (isinstance(path, str) and path.startswith(_PREFIX)):
        return path
    from upflow import _native

    model = download(path)
    locations = json.loads(_native.outline(os.fsencode(model)))["external_data"]
    return download(path, locations) if locations else model


if __name__ == "__main__":
    try:
        print(download(sys.argv[1], sys.argv[2:]))
    except (OSError, ValueError) as failure:
        print(failure)
        sys.exit(1)
