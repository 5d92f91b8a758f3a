"""Follow `${a.b}` references as OmegaConf does. Resolvers such as `${env:X}` are never run."""

import re
from typing import Any

from espsched.utils.errors import ConfigError, quoted

_MAX_REFERENCES = 200
_MAX_LENGTH = 100_000
_REFERENCE = re.compile(r"\$\{\s*(\.*)([\w\[\].-]+)\s*\}")


def resolved(value: Any, path: tuple[str, ...], root: dict[str, Any], deep: bool = True) -> Any:
    """Return a value of the mapping at `path`; if `deep`, a list's items are resolved too."""
    return _Resolver(root).resolve(value, path, deep)


class _Resolver:
    def __init__(self, root: dict[str, Any]) -> None:
        self.root = root
        self.followed = 0

    def resolve(self, value: Any, path: tuple[str, ...], deep: bool = True) -> Any:
        if isinstance(value, list) and deep:
            return [self.resolve(item, (*path, "")) for item in value]
        if value == "???":
            raise ConfigError("??? is left to be given on the command line. Write the value here.")
        if not isinstance(value, str) or "${" not in value:
            return value
        if whole := _REFERENCE.fullmatch(value):
            return self.follow(whole, path, deep)
        text = _REFERENCE.sub(lambda match: str(self.follow(match, path, deep)), value)
        if "${" in text or len(text) > _MAX_LENGTH:
            raise ConfigError(
                f"the interpolation {quoted(value)} cannot be resolved: only references to other "
                "keys of this file are followed. Write the value in its place."
            )
        return text

    def follow(self, reference: re.Match[str], path: tuple[str, ...], deep: bool) -> Any:
        problem = f"the interpolation {quoted(reference[0])} cannot be resolved"
        self.followed += 1
        if self.followed > _MAX_REFERENCES:
            raise ConfigError(f"{problem}: it leads in a circle, or through too many others.")
        dots, name = reference.groups()
        start = path[: max(0, len(path) + 1 - len(dots))] if dots else ()
        keys = (*start, *re.findall(r"[\w-]+", name))
        found: Any = self.root
        for depth, key in enumerate(keys):
            found = self.resolve(found, keys[: max(0, depth - 1)], deep=False)
            if isinstance(found, list):
                found = {str(index): item for index, item in enumerate(found)}
            if not isinstance(found, dict) or key not in found:
                raise ConfigError(f"{problem}: the file has no such key. Write the value here.")
            found = found[key]
        return self.resolve(found, keys[:-1], deep)
