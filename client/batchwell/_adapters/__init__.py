"""Thin layers over NumPy batches. A module that imports its framework is imported on first use."""

import sys
from importlib.util import find_spec

from batchwell._core.errors import BatchwellError


def require_framework(name: str) -> None:
    if find_spec(name) is None:
        # The extra also pins NumPy to a version that the framework supports.
        command = f'{sys.executable} -m pip install "batchwell[{name}]"'
        raise BatchwellError(f"This method needs {name}. Run: {command}")
