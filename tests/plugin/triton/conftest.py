import pytest
from triton_server import serve


@pytest.fixture(scope="session")
def server(tmp_path_factory, private_cache):
    with serve(tmp_path_factory.mktemp("triton")) as running:
        yield running
