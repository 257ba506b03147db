"""Masks what looks like a credential on a command line."""

from __future__ import annotations

import re
from collections.abc import Sequence

MASK = "***"
_SECRET_WORD = re.compile(r"token|secrets?|password|passwd|passphrase|credentials?|(api|access|secret|private)key")
_SHORT_SECRET_WORDS = frozenset({"key", "pass", "pwd", "pw", "auth", "authorization"})
_PASSWORD_IN_URL = re.compile(r"(?<=://)([^/@\s:]*:)?([^/@\s]+)(?=@)")
_SETTING = re.compile(r"([\w.-]+)(=|[\"']\s*:\s*[\"'])([^&\s,\"']+)")
_SHORTEST_SOUGHT = 8  # A shorter value would be found in other text by chance.


def _names_a_secret(name: str) -> bool:
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    return any(word in _SHORT_SECRET_WORDS or re.fullmatch(rf".*({_SECRET_WORD.pattern})", word) for word in words)


class Secrets:
    def __init__(self, arguments: Sequence[str]) -> None:
        self._values: list[str] = []
        self.command = [self._masked(str(before), str(each)) for before, each in zip(["", *arguments], arguments)]

    def hidden_in(self, text: str) -> str:
        """An error message may repeat an argument."""
        for value in self._values:
            text = text.replace(value, MASK)
        return text

    def _masked(self, before: str, argument: str) -> str:
        is_value = before.startswith("-") and "=" not in before and not argument.startswith("--")
        if is_value and _names_a_secret(before):
            return self._mask(argument)
        name, equals, value = argument.partition("=")
        if equals and re.fullmatch(r"[\w.+-]+", name):
            return name + equals + (self._mask(value) if _names_a_secret(name) else self._masked_within(value))
        return self._masked_within(argument)

    def _masked_within(self, text: str) -> str:
        text = _PASSWORD_IN_URL.sub(lambda found: (found[1] or "") + self._mask(found[2]), text)
        return _SETTING.sub(self._masked_setting, text)

    def _masked_setting(self, found: re.Match[str]) -> str:
        return found[1] + found[2] + self._mask(found[3]) if _names_a_secret(found[1]) else found[0]

    def _mask(self, value: str) -> str:
        if len(value) >= _SHORTEST_SOUGHT:
            self._values.append(value)
        return MASK
