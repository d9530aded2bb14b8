import pytest

from vdiag.reading.inputs import read


@pytest.fixture
def read_bytes(tmp_path):
    """Save the bytes as a file, and give its document."""

    def run(data, plan=None):
        path = tmp_path / "server.log"
        path.write_bytes(data)
        return read([path], plan)[0]

    return run
