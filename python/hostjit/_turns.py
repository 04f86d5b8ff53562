"""A lock that is free in a child of `fork`, whichever of the parent's other threads held it."""

import os
import threading
import weakref


class Turns:
    """Its holder may enter it again."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        _all.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def _free(self) -> None:
        if self._lock.acquire(blocking=False):
            self._lock.release()
        else:
            self._lock = threading.RLock()


_all: "weakref.WeakSet[Turns]" = weakref.WeakSet()


def _free_all() -> None:
    for turns in _all:
        turns._free()


os.register_at_fork(after_in_child=_free_all)
