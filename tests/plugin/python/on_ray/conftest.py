import os
import socket

import pytest

# Before anything imports Ray.
if [name for _, name in socket.if_nameindex()] != ["lo"]:
    pytest.exit("Ray probes outside addresses, so these tests run only where there is no network: make test-ray", 1)
os.environ.pop("RAY_ADDRESS", None)
os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
