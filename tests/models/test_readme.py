import re
import sys

from command_line import ROOT, execute


def test_the_readmes_minilm_example_prints_what_it_shows():
    pattern = r"```python run-by=tests/models/test_readme.py\n(.*?)```\s+```text\n(.*?)```"
    [(script, shown)] = re.findall(pattern, (ROOT / "README.md").read_text(), re.DOTALL)
    assert execute(sys.executable, "-c", script).stdout == shown
