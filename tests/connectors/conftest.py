"""A fixture that reads sales from a temporary file."""

import pytest

from tests.support.read_results import ReadSummary


@pytest.fixture
def read_sales(tmp_path):
    """Write each text or bytes to a file, and read them. Keywords go to `make_input_settings`."""

    def read_sales(*contents, name="sales.csv", **settings):
        paths = []
        for index, content in enumerate(contents):
            paths.append(tmp_path / f"{index or ''}{name}")
            paths[-1].write_bytes(content if isinstance(content, bytes) else content.encode())
        return ReadSummary.from_files(paths, **settings)

    return read_sales
