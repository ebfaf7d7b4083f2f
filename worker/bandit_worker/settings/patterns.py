"""Names of experiments with `*` for any text, and `?` for any one character."""

import re
from fnmatch import translate
from functools import lru_cache


@lru_cache(maxsize=4096)
def name_pattern(pattern: str) -> re.Pattern[str]:
    return re.compile(translate(pattern.replace("[", "[[]")))


def closest_pattern(name: str, keys: tuple[str, ...]) -> str | None:
    """Of the keys that are patterns and match: the one with the most other characters."""
    return next((key for key in _patterns(keys) if name_pattern(key).match(name)), None)


@lru_cache(maxsize=16)
def _patterns(keys: tuple[str, ...]) -> list[str]:
    patterns = [key for key in keys if "*" in key or "?" in key]
    return sorted(patterns, key=lambda key: key.count("*") + key.count("?") - len(key))
