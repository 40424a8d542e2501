"""Where graphdsl keeps what it can fetch or compute again."""

from __future__ import annotations

import os
from pathlib import Path

import platformdirs


def cache_folder(*parts: str) -> Path:
    """A folder under `$GRAPHDSL_CACHE`, or else under the user's cache. It may not exist yet."""
    return Path(os.environ.get("GRAPHDSL_CACHE") or platformdirs.user_cache_dir("graphdsl"), *parts)
