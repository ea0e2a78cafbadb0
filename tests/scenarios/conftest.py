import pytest

from tests.scenarios.feeds import CommandRunner


@pytest.fixture
def runner(tmp_path):
    """A `CommandRunner` in an empty directory. Its processes end with the test."""
    (tmp_path / "work").mkdir()
    runner = CommandRunner(tmp_path / "work")
    yield runner
    for process in runner.processes:
        process.kill()
        process.wait()
