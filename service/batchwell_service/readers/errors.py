"""The errors that all readers share."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from batchwell._core.errors import BatchwellError


def make_file_error(name: str, problem: str) -> BatchwellError:
    """Return a `bad_file` error. `problem` completes a sentence whose subject is `name`."""
    return BatchwellError(f"{name} {problem}", "bad_file")


def make_damage_error(name: str, cause: object) -> BatchwellError:
    return make_file_error(name, f"is truncated or damaged: {cause}. Download or copy it again.")


def make_missing_image_error(file: str, row: int, field_name: str) -> BatchwellError:
    return BatchwellError(
        f"{file}, row {row + 1}, field {field_name!r}: there is no image. Embed one in every row, "
        f"or pass --drop {field_name}.",
        "bad_file",
    )


@contextmanager
def translate_read_errors(name: str, *damage_errors: type[Exception]) -> Iterator[None]:
    """Raise `BatchwellError` for an `OSError`, a `MemoryError` or one of `damage_errors`."""
    translated_errors: tuple[type[Exception], ...] = (OSError, *damage_errors)
    try:
        yield
    except MemoryError as error:
        raise BatchwellError(
            f"{name} does not fit in memory. Add fewer rows, or save them as .npy.", "too_large"
        ) from error
    except translated_errors as error:
        if isinstance(error, OSError) and error.strerror:  # `str(error)` would show a full path.
            raise make_file_error(
                name, f"cannot be read or extracted: {error.strerror}. Fix that and try again."
            ) from error
        raise make_damage_error(name, str(error).rstrip(".") or "it ends early") from error


def import_optional(module_name: str, file_name: str) -> Any:
    """Import a library of the extra `formats`, which reading `file_name` requires."""
    try:
        return import_module(module_name)
    except ImportError as error:
        library = module_name.partition(".")[0]
        raise make_file_error(
            file_name, f"requires {library}. Run: pip install 'batchwell[formats]'"
        ) from error
