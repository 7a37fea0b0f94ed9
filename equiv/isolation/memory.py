"""Keeps a worker's memory small and in use, since fresh pages cost more than most of what is done with them."""

import gc

# Huge pages, and reuse of freed memory. Otherwise page faults take half of a pass call on a real model.
MALLOC_TUNING = f"glibc.malloc.hugetlb=1:glibc.malloc.mmap_threshold={2**23}:glibc.malloc.trim_threshold={2**25}"
_WORTH_COLLECTING_BYTES = 32e6  # whose pages take longer to fault in than a collection does


class Garbage:
    """Python collects by the count of objects, and a search leaves few, which hold sessions and weights."""

    def __init__(self) -> None:
        import psutil  # the command line reads this module before it restarts

        self._process = psutil.Process()
        self._least = self._process.memory_info().rss

    def collect_if_large(self) -> None:
        resident = self._process.memory_info().rss
        if resident > self._least + _WORTH_COLLECTING_BYTES:
            gc.collect()
            self._least = self._process.memory_info().rss
        else:
            self._least = min(self._least, resident)
