"""The lock that threads hold while they run Python code."""

import threading

import pytest

from streamminer.mining.python_lock import (
    MIN_LINES_TO_RELEASE,
    hold_python_lock,
    release_python_lock,
)


def test_lock_is_released_only_around_long_kernels():
    lock = threading.Lock()
    with hold_python_lock(lock):
        with release_python_lock(MIN_LINES_TO_RELEASE - 1):
            assert lock.locked()
        with release_python_lock(MIN_LINES_TO_RELEASE), release_python_lock():
            assert not lock.locked()
        assert lock.locked()
    with release_python_lock():
        assert not lock.locked()


def test_error_in_a_kernel_leaves_the_lock_free():
    lock = threading.Lock()
    with pytest.raises(OverflowError), hold_python_lock(lock), release_python_lock():
        raise OverflowError
    assert not lock.locked()
