"""Keeping BLAS to one thread, for the parts of a model whose matrices are all small.

Its threads gain nothing there, and when another program has a core, each product waits
milliseconds for them.
"""

import functools
import math
import threading
from contextlib import AbstractContextManager, nullcontext

from threadpoolctl import ThreadpoolController

from pm_conjugate.plan.part import Part

_LARGE_DESIGN = 10**6  # rows times unknowns, of a likelihood that no block has reduced

_libraries = functools.cache(ThreadpoolController)


def threads_for(part: Part) -> AbstractContextManager[object]:
    rows = max((math.prod(factor.shape) for factor in part.loose), default=0)
    large = rows * part.scalars > _LARGE_DESIGN or any(block.is_dense for block in part.blocks)
    # The setting may be the whole process's, which threads would put back in the wrong order.
    if large or threading.current_thread() is not threading.main_thread():
        return nullcontext()
    return _libraries().limit(limits=1, user_api="blas")
