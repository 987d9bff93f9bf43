"""The types of arguments. C++ checks the options, and `_core.as_path` and its like check what only Python uses."""

import os
import re
from collections.abc import Iterable, Mapping
from datetime import timedelta
from pathlib import Path
from typing import Literal, Protocol, TypedDict

from ddpnode import _core

AnyPath = str | bytes | os.PathLike[str] | os.PathLike[bytes]
Duration = float | timedelta
Sources = AnyPath | Iterable[AnyPath]
Patterns = str | Iterable[str]


class Stop(Protocol):
    """Something that cancels a call once it is set, such as a `threading.Event`."""

    def is_set(self) -> bool: ...


class StageOptions(TypedDict, total=False):
    """The keyword arguments of `stage`, `stage_alone` and `stage_in_background`. None stands for the default."""

    scratch: AnyPath | None
    unpack: Literal["auto", "never", "nested"]
    shard: bool
    link: AnyPath | None
    verify: bool
    allow_unterminated: bool
    remove_at_end: bool
    cache_limit: int | None
    stall_timeout: Duration | None
    limits: Mapping[str, int] | None
    threads: int | None
    chunk_bytes: int | None
    include: Patterns | None
    exclude: Patterns | None
    everywhere: Patterns | None
    join: str | None
    overflow: Literal["fail", "link"]
    from_file: AnyPath | None


def wrong_type(name: str, expected: str, value: object) -> TypeError:
    return TypeError(f"{name} must be {expected}, not {type(value).__name__}")


def shared_folder(name: str, value: object) -> Path:
    """The folder that a plug-in saves to, which must be the same for all ranks."""
    path = _core.as_path(name, value)
    if "://" in path:
        raise ValueError(f"{name} must name a folder, not {path!r}")
    absolute = Path(path).expanduser().absolute()
    if re.search(r"\{(rank|host)\}", str(absolute)):  # stage_out would expand it
        raise ValueError(f"{name} must name one folder for all ranks, not {path!r}")
    return absolute
