"""Makes this process's own use of a path wait for the saves that are on their way there. Audit events show that use."""

import os
import sys
from pathlib import Path
from typing import cast

from ddpnode import _core, _process

_EVENTS = {
    "open": (False,),
    "os.chmod": (False,),
    "os.chown": (False,),
    "os.link": (False,),
    "os.remove": (True,),
    "os.rename": (False, True),
    "os.rmdir": (False,),
    "os.symlink": (),
    "os.truncate": (False,),
    "os.utime": (False,),
    "os.exec": (),
    "shutil.copyfile": (False, True),
    "shutil.copytree": (False,),
    "shutil.move": (False,),
    "shutil.rmtree": (True,),
}
"""For each of an event's first arguments, which are paths: whether what is there is lost by the call."""

_watched: dict[int, tuple[_core.Outbox, str]] = {}
"""By process id: the child of a fork inherits the hook, but not the outbox's threads."""


def watch(outbox: _core.Outbox, scratch: Path) -> None:
    """Lasts until the process's end waits for all saves. `scratch` is the outbox's own folder."""
    if os.getpid() in _watched or _process.has_ended:
        return
    if not _watched:
        sys.addaudithook(_hook)
    _watched[os.getpid()] = outbox, f"{scratch}/"
    _process.at_end(_watched.clear)


def _hook(event: str, arguments: tuple[object, ...], watched: object = _watched) -> None:
    """Python calls this for every event, even while it takes this module apart. By then `watched` is empty."""
    if watched and event in _EVENTS:
        _wait_before(event, arguments)


def _wait_before(event: str, arguments: tuple[object, ...]) -> None:
    outbox, scratch = _watched.get(os.getpid(), (None, ""))
    if outbox is None or not outbox.has_saves():
        return
    if event == "os.exec":  # which runs no exit handler
        outbox.wait_for_path("/", "/", False)
    if event == "os.symlink":  # or the link would dangle if the job were killed
        source, link = (os.fsdecode(cast(str, one)) for one in arguments[:2])
        return _wait_before("os.link", (os.path.join(os.path.dirname(link), source),))
    truncates = event == "open" and isinstance(flags := arguments[2], int) and bool(flags & os.O_TRUNC)
    for argument, replaces in zip(arguments, _EVENTS[event], strict=False):
        if not isinstance(argument, str | bytes | os.PathLike):
            continue
        try:
            path = os.path.abspath(os.fsdecode(argument))
            if path.startswith(scratch):
                continue
            real = os.path.realpath(os.fsdecode(argument))
        except (OSError, ValueError):  # the call itself will say what is wrong with it
            continue
        outbox.wait_for_path(path, real, replaces or truncates)
