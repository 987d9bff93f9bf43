"""What the plug-ins for Transformers and Lightning share. Their frameworks write folders on each node's scratch."""

import functools
import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from ddpnode import _core, _job, _outbox
from ddpnode._errors import Error
from ddpnode._store import Store

T = TypeVar("T")

CHECKPOINT = re.compile(r"checkpoint-(\d+)")
KEEP_ALL = 2**31 - 1
_LARGEST_COPY = 16 << 20

Versions = dict[str, tuple[int, int]]
"""The size and the time of each file, by its name."""


def step_of(checkpoint: str | os.PathLike[str] | None) -> int | None:
    match = CHECKPOINT.fullmatch(Path(checkpoint or "").name)
    return int(match[1]) if match else None


def last_checkpoint(directory: Path) -> Path | None:
    """The newest whole one, which is first sent to `directory` if it is only on scratch. Collective."""
    store = Store([str(directory)], keep=KEEP_ALL, is_for_plug_in=True)
    try:
        with store.turn("resume") as core:
            step = (core.resume() or [-1])[0]
            ours = core.find(best=False) if step >= 0 else None
            newer = functools.partial(_newer_than, step, directory)
            return _job.from_rank_0(store.membership.core, "last_checkpoint", newer) or ours
    finally:
        store.close()


def _newer_than(step: int, directory: Path) -> Path | None:
    """Of the checkpoints that a framework has written by itself, so that they have no manifest."""
    found = [
        (step_of(name) or 0, directory / name) for name in _core.list_if_exists(directory) if CHECKPOINT.fullmatch(name)
    ]
    for number, folder in sorted(found, reverse=True):
        if number > step and _core.is_folder(folder) and not _core.exists(folder / "manifest.json"):
            return folder
    return None


def together(work: Callable[[], T]) -> list[T]:
    """Each rank's result. Collective."""
    with _job.membership().turn("saving a checkpoint") as job:
        return _job.gather(job, "saving a checkpoint", work)


def survey(folder: Path) -> list[Versions]:
    """What each rank finds in `folder`, once all have written there. Only the lowest of a node looks. Collective."""
    together(lambda: None)
    return together(lambda: _versions_in(folder) if _job.job().is_node_master else {})


def save(store: Store, step: int, score: float | None, folder: Path, found: list[Versions]) -> str | None:
    """A file that several nodes have is sent by the first. Returns as `Store.save` does. Collective."""
    rank = store.membership.place.rank
    names = [name for name in found[rank] if not any(name in earlier for earlier in found[:rank])]
    with store.turn("save") as core:
        return core.save_files(step, score, folder, names)


def logs_folder(directory: Path, first_step: int) -> Path:
    """Each job has its own, since the next one's logs have the same names."""
    return directory / f"logs-from-step-{first_step}"


class Mirror:
    """Sends the files of a folder on scratch, such as logs, whenever they have changed. Not collective."""

    def __init__(self, folder: Path, name_there: Callable[[str], str | None] = lambda name: name) -> None:
        """`name_there` gives None for a file that is not to be sent."""
        self._folder = folder
        self._name_there = name_there
        self._sent: Versions = {}

    def send(self, destination: Path) -> None:
        try:
            for name, version in _versions_in(self._folder).items():
                if self._sent.get(name) != version and (there := self._name_there(name)):
                    _outbox.send(destination / there, functools.partial(_snapshot, self._folder / name))
                    self._sent[name] = version
        except OSError as error:
            raise Error(f"cannot send {self._folder} to {destination}: {error}") from error


def _snapshot(source: Path, target: Path) -> None:
    """A log goes on growing, so it is copied. A large file is written once, and a link saves the room."""
    if source.stat().st_size > _LARGEST_COPY and source.stat().st_dev == target.parent.stat().st_dev:
        os.link(source.resolve(), target)
    else:
        shutil.copy(source, target)


def _versions_in(folder: Path) -> Versions:
    """Unlike `os.walk`, it raises if a folder cannot be read."""
    found: Versions = {}
    for path in sorted(folder.iterdir()) if folder.exists() else []:
        if path.is_dir():
            found |= {f"{path.name}/{name}": version for name, version in _versions_in(path).items()}
        elif path.exists():
            found[path.name] = (status := path.stat()).st_size, status.st_mtime_ns
    return found
