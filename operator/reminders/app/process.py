"""Runs the operator's event loop, in a process that is set up to be punctual."""

import asyncio
import gc
import resource
import sys
from collections.abc import Coroutine

import uvloop

_DESCRIPTORS = 16384
_COLLECT_EVERY = 0.25  # seconds
_GROWTH_BEFORE_FULL_COLLECTION = 1.5


class GarbageCollector:
    """A collection holds up the firings, and Python's own timing does not suit a steady load.

    It counts allocations less frees, so it lets a great many young objects gather, and then walks them all.
    And it walks the old ones whenever enough have come, although as many have gone.
    """

    def __init__(self) -> None:
        self._least_blocks = sys.getallocatedblocks()

    def collect(self) -> None:
        blocks = sys.getallocatedblocks()
        if blocks < self._least_blocks * _GROWTH_BEFORE_FULL_COLLECTION:
            gc.collect(1)
            self._least_blocks = min(self._least_blocks, blocks)
        else:
            gc.collect()
            self._least_blocks = sys.getallocatedblocks()


def run(operator: Coroutine[None, None, None]) -> None:
    # Containers often start with 1,024 descriptors, which one tenant's connections could use up.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, _DESCRIPTORS)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
    # The store's threads need the GIL only for an instant, and should not wait 5 ms for it.
    sys.setswitchinterval(0.00005)
    gc.freeze()
    gc.disable()
    uvloop.run(_collecting(operator))


async def _collecting(operator: Coroutine[None, None, None]) -> None:
    collector, loop = GarbageCollector(), asyncio.get_running_loop()

    def collect() -> None:
        loop.call_later(_COLLECT_EVERY, collect)
        collector.collect()

    collect()
    await operator
