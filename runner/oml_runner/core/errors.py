"""Errors that reach the user as one message instead of a traceback."""

import difflib
import errno
from collections.abc import Iterable

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
NO_ROOM_TO_WRITE = "no room to write"


class OmlError(Exception):
    """A run or a submission failed."""

    exit_status = 1


class InputError(OmlError):
    """A spec, a flag, a data set or a folder can't be used as given."""

    exit_status = 2


class OwnCodeError(InputError):
    """A user's own code can't be found, imported or used. The message has its file and line."""


class DivergedError(OmlError):
    """Pretraining reached a loss that isn't finite."""


class DamagedFileError(OmlError):
    """A stored result or checkpoint can't be read. Running the study again replaces it."""


class NewerFormatError(InputError):
    """A stored file comes from a later release. It is never overwritten."""


def explain_os_error(error: OSError) -> str:
    if error.errno in NO_ROOM:
        file = error.filename or "the output"
        return f"{NO_ROOM_TO_WRITE} {file}: {error.strerror}. Free some space, and run it again."
    if error.errno == errno.EROFS:
        return f"can't write {error.filename}: {error.strerror}. Use a folder that is writable."
    return f"{error.strerror or error}" + (f": {error.filename}" if error.filename else "")


def suggest(word: str, valid: Iterable[str]) -> str:
    """Name the likely fix for a misspelling, or else everything that would have been valid."""
    options = sorted(set(valid))
    by_lower_case = {option.lower(): option for option in options}
    if close := difflib.get_close_matches(word.lower()[:200], by_lower_case, n=1):
        return f"Did you mean {by_lower_case[close[0]]!r}?"
    return f"Choose from: {', '.join(options)}." if options else "There are none to choose from."
