"""The result of `stage` and `stage_alone`."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, overload

from ddpnode import _core

Address = bytes
"""From this, any process of the node can open a tree. It holds the secrets that URLs do, so never show it."""


class FileList(Sequence[str]):
    """The relative paths of a staged tree's files, sorted bytewise.

    They stay in a file that the node's processes map, so millions of them cost a DataLoader's workers no memory.
    """

    def __init__(self, address: Address, names: _core.FileList | None = None) -> None:
        self._address = address
        self._names = _core.Reader(address).files if names is None else names

    @property
    def is_shard(self) -> bool:
        """Whether these are only this node's part of the data, so that nodes have different lists."""
        return self._names.is_shard

    def __len__(self) -> int:
        return len(self._names)

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> list[str]: ...
    def __getitem__(self, index: int | slice) -> str | list[str]:
        if isinstance(index, slice):
            return [self._names.at(number) for number in range(len(self))[index]]
        try:
            return self._names.at(range(len(self))[index])
        except IndexError:
            raise IndexError(f"there is no file number {index} among {len(self)}") from None

    def __iter__(self) -> Iterator[str]:
        return map(self._names.at, range(len(self)))

    def __eq__(self, other: object) -> bool:
        return list(self) == list(other) if isinstance(other, FileList | list) else NotImplemented

    def __reduce__(self) -> tuple[Any, ...]:
        return FileList, (self._address,)

    def __repr__(self) -> str:
        return f"<{len(self)} files>"


@dataclass(frozen=True, eq=False)
class StagedData(os.PathLike[str]):
    """A staged tree on this node. It stands for its folder wherever a path is taken, and can be pickled for workers."""

    path: Path
    """The folder. It is shared with later jobs, so only read it."""
    files: FileList
    """This node's files, and links to files, relative to `path`."""
    bytes: int
    """The size of those files together."""
    skipped: int
    """How many devices, FIFOs and macOS metadata files were left out."""
    reused: bool
    """Whether this node had the tree already."""

    @property
    def is_shard(self) -> bool:
        """Whether the tree has only this node's part of the data, as after `shard` on several nodes."""
        return self.files.is_shard

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        return str(self.path)

    def __truediv__(self, name: str | os.PathLike[str]) -> Path:
        return self.path / name


def staged_data_of(tree: _core.Tree) -> StagedData:
    files = FileList(tree.address, tree.files)
    return StagedData(tree.path, files, tree.bytes, tree.skipped, tree.reused)
