"""Find home folders, and this user's and this machine's names, in what is to be shared."""

import re
import socket
from collections.abc import Collection, Iterator
from pathlib import Path

from oml_runner.core.errors import InputError
from oml_runner.run.jobs.ledger import this_user

# Accounts and machines have these names everywhere, so they tell nothing about anyone.
_COMMON_NAMES = {"root", "home", "user", "admin", "runner", "ubuntu", "debian", "localhost"}
_LONGEST_ORDINARY_WORD = 4
# Results are often made on another machine than they are shared from, under another account.
_ANY_HOME = r"(?:/home/|/Users/|[A-Z]:\\+Users\\+)[\w.-]*\w"


class PrivateText:
    def __init__(self, allowed: Collection[str] = ()) -> None:
        home, host = Path.home(), socket.gethostname()
        homes = {re.escape(str(path)) for path in (home, home.resolve()) if path.name}
        # A folder at the top, such as /workspace, isn't named after its user.
        names = {this_user(), host, host.partition(".")[0], *home.parts[2:][-1:]}
        names = {n for n in names if n.lower() not in _COMMON_NAMES and re.search(r"[^\W\d]", n)}
        any_home = "|".join([*sorted(homes, key=len, reverse=True), _ANY_HOME])
        any_name = map(_as_a_name, sorted(names, key=len, reverse=True))
        self._pattern = re.compile(
            "|".join([rf"(?P<home>(?<![\w.])(?:{any_home})(?![\w-]))", *any_name])
        )
        self._allowed = {text.lower() for text in allowed}

    def _is_private(self, found: re.Match[str]) -> bool:
        return found[0].lower() not in self._allowed

    def removed(self, text: str) -> str:
        def stand_in(found: re.Match[str]) -> str:
            return ("~" if found["home"] else "anonymous") if self._is_private(found) else found[0]

        return self._pattern.sub(stand_in, text)

    def refuse_in_text(self, text: str, file: object) -> None:
        for number, line in enumerate(text.split("\n"), 1):
            self._refuse(line, f"{file}, line {number},")

    def refuse_in_values(self, value: object, origin: object) -> None:
        """Look at every string within `value`, keys too."""
        for text in _strings(value):
            self._refuse(text, f"{origin}, in {text[:200]!r},")

    def _refuse(self, text: str, origin: str) -> None:
        for found in filter(self._is_private, self._pattern.finditer(text)):
            raise InputError(
                f"{origin} holds {found[0]!r}, which an export can't remove. Nothing was written. "
                f"Take it out and run the study again, or share it with --allow {found[0]!r}."
            )


def _as_a_name(name: str) -> str:
    """Return a name's pattern. A short one such as max counts only in a path or an address."""
    word = rf"(?<![^\W_])(?i:{re.escape(name)})(?![^\W_])"
    if len(name) > _LONGEST_ORDINARY_WORD:
        return word
    return rf"(?:(?<=\w/)|(?<=[~@])){word}(?![_(])|{word}(?=@)"


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for child in value.items() if isinstance(value, dict) else value:
            yield from _strings(child)
