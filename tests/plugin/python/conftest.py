import subprocess
import sys
import textwrap

import pytest
from command_line import ROOT


@pytest.fixture
def python():
    """Runs a script in a new interpreter, which must exit with `status` and write nothing to stderr."""

    def run(*parts: str, status: int = 0) -> str:
        script = f"import sys; sys.path.append({str(ROOT / 'tests')!r})\n" + "\n".join(map(textwrap.dedent, parts))
        done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=600)
        assert (done.returncode, done.stderr) == (status, "")
        return done.stdout

    return run
