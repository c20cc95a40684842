import re
import subprocess

import pytest
from command_line import BUILD, ROOT


@pytest.mark.parametrize("page", ["cli.md", "writing-a-backend.md"])
def test_the_shell_examples_run(tmp_path, page):
    """In a stand-in for the repository's root, so that the files they write are thrown away."""
    for folder in ("backends", "plugin", "tests"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    (tmp_path / "build").symlink_to(BUILD)
    script = "".join(re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL))
    assert "upflow" in script
    done = subprocess.run(["bash", "-exc", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
