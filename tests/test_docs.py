"""Runs the examples of every page.

A page's `sh` blocks are one script, and so are its `python` blocks. Each `c` or `cpp` block is a program. After the
language, `from=FILE` marks an excerpt of that file, and `run-by=FILE` a block too slow for here that FILE runs.
"""

import os
import re
import subprocess
import sys
from collections import defaultdict

import pytest
from command_line import BUILD, DIGITS, PLAINEST_TARGET, ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w+) ?(\S*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
LINK = [f"-I{ROOT}/plugin/include", f"-L{BUILD}/lib", f"-Wl,-rpath,{BUILD}/lib", "-lupflow", "-Wall", "-Werror"]
COMPILERS = {"c": ["cc", "-std=c99"], "cpp": ["c++", "-std=c++17"]}


def examples():
    for page in PAGES:
        scripts = defaultdict(str)
        for number, (language, mark, text) in enumerate(BLOCK.findall(page.read_text())):
            if not mark and language in COMPILERS:
                yield pytest.param(language, text, id=f"{page.name}-{number}")
            elif not mark and language in ("sh", "python"):
                scripts[language] += text
        yield from (pytest.param(language, text, id=f"{page.name}-{language}") for language, text in scripts.items())


@pytest.fixture
def run(tmp_path):
    """In a stand-in for the repository's root, where model.onnx and data/ are the demo's model and its inputs."""
    links = {name: ROOT / name for name in ("backends", "plugin", "tests")}
    links |= {"build": BUILD, "model.onnx": DIGITS / "model.onnx", "data": DIGITS / "test_data_set_0"}
    for name, target in links.items():
        (tmp_path / name).symlink_to(target)
    path = os.pathsep.join([str(BUILD / "bin"), os.path.dirname(sys.executable), os.environ["PATH"]])
    environment = {**os.environ, "PATH": path, "UPFLOW_CACHE_DIR": str(tmp_path / "cache")}

    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]

    return run


@pytest.mark.parametrize(("language", "text"), list(examples()))
def test_an_example_runs(run, tmp_path, language, text):
    source = tmp_path / f"example.{language}"
    source.write_text(text.replace("target=baseline", f"target={PLAINEST_TARGET}"))
    if language in COMPILERS:
        run(*COMPILERS[language], source, *LINK, "-o", "example")
        run("./example")
    elif language == "python":
        run(sys.executable, source)
    else:
        # The emulator stands in for a card.
        run("env", f"ASCEND_HOME_PATH={BUILD}/lib/upflow/ascend-emu/910B4", "bash", "-ex", source)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_marks_and_links_point_at_what_exists(page):
    for _, mark, text in BLOCK.findall(page.read_text()):
        kind, _, name = mark.partition("=")
        assert kind in ("", "from", "run-by")
        assert (ROOT / name).exists()
        if kind == "from":
            assert " ".join(text.split()) in " ".join((ROOT / name).read_text().split())
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text())):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
