"""Access tokens, which are excluded from pickles."""

import os
import re
from multiprocessing.context import get_spawning_popen
from typing import Any, Self

from batchwell._core.errors import BatchwellError


def clean_token(token: str) -> str:
    """Strip whitespace, such as a file's final newline, and reject what a header cannot carry."""
    if not isinstance(token, str) or not re.fullmatch(r"\s*[!-~]+\s*", token):
        raise BatchwellError("A token must be printable ASCII without spaces.", "unauthorized")
    return token.strip()


class Token:
    """A bearer token, or its absence. The default is the environment variable `variable_name`.

    Pickles end up in checkpoints and logs, so they omit the value, and unpickling reads the
    environment again. Only the pickle that starts a worker process includes it.
    """

    def __init__(self, value: str | None, variable_name: str, was_pickled: bool = False) -> None:
        value = value or os.environ.get(variable_name)
        self._value = clean_token(value) if value else None
        self._variable_name = variable_name
        self._was_pickled = was_pickled

    def __reduce__(self) -> tuple[Any, ...]:
        if get_spawning_popen() is not None:
            return Token, (self._value, self._variable_name, self._was_pickled)
        return Token, (None, self._variable_name, True)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __bool__(self) -> bool:
        return self._value is not None

    def get_headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self._value}"} if self._value else {}

    def get_rejection_hint(self) -> str:
        """Return the text to append to a server's message that rejects this token."""
        if not self._was_pickled:
            return ""
        return (
            " This client was unpickled, and a pickle does not contain the token: set "
            f"{self._variable_name} before unpickling, or create a new Client."
        )
