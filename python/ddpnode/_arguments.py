"""Checks of arguments. Each takes the argument's name and value, and returns what the C++ code is to get."""

import numbers
import operator
import os
from datetime import timedelta
from typing import Any, Protocol

AnyPath = str | bytes | os.PathLike[str] | os.PathLike[bytes]
Duration = float | timedelta


class Stop(Protocol):
    """Something that cancels a call once it is set, such as a `threading.Event`."""

    def is_set(self) -> bool: ...


def wrong_type(name: str, expected: str, value: object) -> TypeError:
    return TypeError(f"{name} must be {expected}, not {type(value).__name__}")


def path(name: str, value: object) -> str:
    if not isinstance(value, str | bytes | os.PathLike):
        raise wrong_type(name, "a path", value)
    encoded = os.fsencode(value)
    if not encoded or b"\0" in encoded:
        raise ValueError(f"{name} must be a path, but it {'has a NUL in it' if encoded else 'is empty'}")
    return os.fsdecode(encoded)


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise wrong_type(name, "True or False", value)
    return value


def whole(name: str, value: Any, least: int = 0, most: int = 2**63 - 1) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise wrong_type(name, "a whole number", value)
    number = operator.index(value)
    if not least <= number <= most:
        raise ValueError(f"{name} must be {f'at least {least}' if number < least else f'at most {most}'}, not {number}")
    return number


def seconds(name: str, value: object) -> float | None:
    if value is None:
        return None
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise wrong_type(name, "a number of seconds or a timedelta", value)
    if not float(value) > 0:
        raise ValueError(f"{name} must be above 0 seconds, not {value}")
    return float(value)


def stop(value: Stop | None) -> Stop | None:
    if value is not None and not hasattr(value, "is_set"):
        raise wrong_type("stop", "a threading.Event", value)
    return value
