"""A stand-in for Dask workers on two machines that share an NFS server, all in this process.

It plays the worst that Linux's client may do. A machine that writes to a file has cached the
file as it was before this round of tasks. Unless under `O_DSYNC`, the write takes the rest of its
pages from that cache. The machine then reads from that cache too, until it is told to drop it.
"""

import fcntl
import os
from pathlib import Path
from types import SimpleNamespace

import distributed

from ldangram.store import writes

PAGE = 1 << 16  # Pages are this large on some processors.


class NfsCluster:
    """Pass it as a client."""

    status = "running"

    def __init__(self, monkeypatch):
        self.widened = 0
        self._machine = None  # while the command runs, which is on the server
        self._caches = {}  # by inode, and then by machine
        self._earlier = {}  # by inode: the file before this round
        self._open, self._pwrite, self._preadv = os.open, os.pwrite, os.preadv
        for name in ("open", "pwrite", "preadv", "posix_fadvise"):
            monkeypatch.setattr(os, name, getattr(self, name))
        monkeypatch.setattr(distributed, "get_worker", lambda: SimpleNamespace(address="here"))
        monkeypatch.setattr(writes, "_may_be_nfs", lambda path: True)

    def nthreads(self):
        return {0: 1, 1: 1}

    def wait_for_workers(self, *_, **__):
        pass

    def run(self, *_, **__):
        return {}

    def map(self, function, items, pure, **arguments):
        self._earlier, futures = {}, []
        for number, item in enumerate(items):
            self._machine = number % 2
            reply = function(item, **arguments)
            futures.append(SimpleNamespace(result=lambda timeout, r=reply: r, release=lambda: None))
        self._machine = None
        return futures

    def _caches_of(self, descriptor):
        return self._caches.setdefault(os.fstat(descriptor).st_ino, {})

    def open(self, path, flags, *mode, **options):
        descriptor = self._open(path, flags, *mode, **options)
        if flags & os.O_CREAT and os.fstat(descriptor).st_size == 0:  # Inodes are used again.
            self._caches_of(descriptor).clear()
            self._earlier.pop(os.fstat(descriptor).st_ino, None)
        return descriptor

    def pwrite(self, descriptor, data, start):
        if self._machine is None:
            return self._pwrite(descriptor, data, start)
        inode, stop = os.fstat(descriptor).st_ino, start + len(data)
        if inode not in self._earlier:
            self._earlier[inode] = Path(f"/proc/self/fd/{descriptor}").read_bytes()
        caches = self._caches_of(descriptor)
        cache = caches.setdefault(self._machine, bytearray(self._earlier[inode]))
        cache.extend(bytes(max(0, stop - len(cache))))
        cache[start:stop] = data
        if not fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_DSYNC:
            start, stop = start - start % PAGE, stop + -stop % PAGE
            self.widened += 1
        self._pwrite(descriptor, cache[start:stop], start)
        return len(data)

    def preadv(self, descriptor, buffers, start):
        cached = self._caches_of(descriptor).get(self._machine, b"")[start:][: len(buffers[0])]
        if not cached:
            return self._preadv(descriptor, buffers, start)
        buffers[0][: len(cached)] = cached
        return len(cached)

    def posix_fadvise(self, descriptor, start, size, advice):
        if (start, size, advice) == (0, 0, os.POSIX_FADV_DONTNEED):
            self._caches_of(descriptor).pop(self._machine, None)
