"""The limit on open files, which often defaults to 1,024 or 256: too few for many streams."""

import sys
from contextlib import suppress


def raise_open_file_limit(target_limit: int) -> None:
    if sys.platform != "win32":
        import resource

        soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        if hard_limit != resource.RLIM_INFINITY:
            target_limit = min(target_limit, hard_limit)
        if 0 <= soft_limit < target_limit:
            with suppress(ValueError):  # macOS enforces a lower limit than getrlimit reports.
                resource.setrlimit(resource.RLIMIT_NOFILE, (target_limit, hard_limit))
