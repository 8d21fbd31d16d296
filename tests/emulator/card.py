"""The emulated card's books: its memory, its streams, and what was queued on them.

Work is done at once, but counts as unfinished until the host waits for its stream. So the books
show what would be a race on a device, where the work really is done later.
"""

import threading
import weakref
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from cupy.cuda.memory import OutOfMemoryError


class DeviceFault(Exception):
    """Something that would crash, hang or give chance results on a device."""


class Step(NamedTuple):
    kind: str  # "kernel" (ours), "array" (CuPy's own), "upload", "download" or "wait"
    name: str
    bytes: int  # the sizes of the arrays that it touches


def owner(array):
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


class Stream:
    every = weakref.WeakSet()  # noqa: RUF012

    def __init__(self, non_blocking=False):
        self.every.add(self)
        self.non_blocking = non_blocking
        self.queued = self.done = 0  # counts of steps
        self.uploads = []  # unfinished copies from pinned memory, each with what it should bring

    def __enter__(self):
        card.local.streams = [*getattr(card.local, "streams", []), self]
        return self

    def __exit__(self, *error):
        card.local.streams.pop()

    def synchronize(self):
        with card.lock:
            card.note("wait", "synchronize", 0)
            self.done = self.queued
            uploads, self.uploads = self.uploads, []
            faults, card.faults = card.faults, []
        if any(source.tobytes() != expected for source, expected in uploads):
            raise DeviceFault("pinned memory was overwritten before its upload was waited for")
        if faults:
            raise DeviceFault(faults[0])

    def follows(self, other, step):
        """Whether new work here is sure to start after that step of the other stream."""
        if other is self or step <= other.done:
            return True
        return card.null in (self, other) and not (self.non_blocking or other.non_blocking)


class Allocation:
    def __init__(self, size, stream):
        self.size, self.stream = size, stream
        self.used, self.written = {}, {}  # each stream's last step that did so


class Card:
    total_memory = 80 * 2**30

    def __init__(self):
        self.lock = threading.RLock()
        self.local = threading.local()
        self.null = Stream()
        self.seed = 1  # of the order in which blocks and threads run
        self.limit = self.used = self.peak = 0
        self.allocations = {}
        self.pinned = weakref.WeakValueDictionary()
        self.faults = []
        self.steps = None

    @property
    def stream(self):
        return (getattr(self.local, "streams", None) or [self.null])[-1]

    @contextmanager
    def recording(self):
        """A list that fills with the `Step`s of all threads; `peak` starts anew."""
        self.steps, self.peak = [], self.used
        try:
            yield self.steps
        finally:
            self.steps = None

    @contextmanager
    def memory_limit(self, size):
        """Allocations raise CuPy's OutOfMemoryError past `size` more bytes."""
        self.limit = self.used + size
        try:
            yield
        finally:
            self.limit = 0

    def note(self, kind, name, size):
        if self.steps is not None:
            self.steps.append(Step(kind, name, size))

    def adopt(self, array):
        """Enter an array's memory in the books, if it is new."""
        memory = owner(array)
        with self.lock:
            if id(memory) in self.allocations:
                return
            if self.used + memory.nbytes > (self.limit or self.total_memory):
                raise OutOfMemoryError(memory.nbytes, self.used, self.limit)
            self.allocations[id(memory)] = Allocation(memory.nbytes, self.stream)
            self.used += memory.nbytes
            self.peak = max(self.peak, self.used)
            weakref.finalize(memory, self._free, id(memory))

    def _free(self, key):
        with self.lock:
            allocation = self.allocations.pop(key)
            self.used -= allocation.size
            # The pool hands freed memory straight back to the stream that first took it.
            if not all(allocation.stream.follows(*use) for use in allocation.used.items()):
                self.faults.append("memory was freed while another stream may still use it")

    def queue(self, kind, name, reads=(), writes=()):
        """Enter a step on the current stream."""
        stream = self.stream
        with self.lock:
            self.note(kind, name, sum(array.nbytes for array in [*reads, *writes]))
            stream.queued += 1
            for arrays, writing in [(reads, False), (writes, True)]:
                for array in arrays:
                    allocation = self.allocations[id(owner(array))]
                    earlier = allocation.used if writing else allocation.written
                    if not all(stream.follows(*use) for use in earlier.items()):
                        raise DeviceFault(f"{name} races with unfinished work on another stream")
                    allocation.used[stream] = stream.queued
                    if writing:
                        allocation.written[stream] = stream.queued


card = Card()
