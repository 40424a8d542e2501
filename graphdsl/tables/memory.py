"""How much memory the data may take before it is kept on disk and streamed."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from pathlib import Path

from graphdsl.core.diagnostics import DataError, error

_SIZE = re.compile(r"\s*(\d+(?:\.\d+)?)\s*([kmgt]?)i?b?\s*", re.IGNORECASE)
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_WHERE_UNKNOWN = 16 * 2**30
# Rows in memory are held up to three times: as cells, parsed, and as TensorFlow's copy. The model needs room too.
_SHARE = 8


def memory_budget() -> int:
    """In bytes: `$GRAPHDSL_MEMORY`, else an eighth of what this process may use."""
    setting = os.environ.get("GRAPHDSL_MEMORY")
    if not setting:
        return memory_limit() // _SHARE
    size = _SIZE.fullmatch(setting)
    if not size:
        message = f"GRAPHDSL_MEMORY is `{setting}`, which is not a size"
        raise DataError(error("bad-setting", message, hint="write it as `500M` or `4G`"))
    return int(float(size[1]) * 1024 ** " kmgt".index(size[2].lower() or " "))


def memory_limit() -> int:
    """In bytes, all that this process may use."""
    if sys.platform == "win32":
        return _WHERE_UNKNOWN
    import resource

    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    for file in _CGROUP_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path(file).read_text()))
    return min(limit for limit in limits if limit > 0)
