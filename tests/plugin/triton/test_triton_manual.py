"""The commands of docs/triton.md, on ports that are free."""

import os
import re
import signal
import subprocess
import sys

import numpy as np
from command_line import BUILD, ROOT
from triton_server import free_ports, server_environment


def test_the_first_model_is_served(tmp_path):
    page = (ROOT / "docs/triton.md").read_text()
    ports = dict(zip(("8000", "8001", "8002"), map(str, free_ports())))
    page = re.sub(r"\b800[012]\b", lambda match: ports[match[0]], page)
    [start, ask] = re.findall(r"^```\w+ run-by=\S+\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    (tmp_path / "build").symlink_to(BUILD)
    (tmp_path / "plugin").symlink_to(ROOT / "plugin")
    environment = server_environment() | {
        "PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    }
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(["bash", "-ec", start], cwd=tmp_path, env=environment, process_group=0, **pipes) as server:
        try:
            assert any("Started Metrics Service" in line for line in server.stdout)
            printed = subprocess.check_output([sys.executable, "-c", ask], text=True)
        finally:
            os.killpg(server.pid, signal.SIGKILL)
    probabilities = np.float32(printed.strip("[] \n").split())
    assert probabilities.shape == (10,)
    np.testing.assert_allclose(probabilities.sum(), 1, atol=1e-5)
