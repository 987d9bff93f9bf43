"""Between the shared file system and the nodes' own disks."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from ddpnode import _core, _job, _process
from ddpnode._arguments import AnyPath, Duration, Sources, StageOptions, Stop
from ddpnode._staged_data import StagedData, staged_data_of

if TYPE_CHECKING:
    from typing_extensions import Unpack


def stage(source: Sources = (), *, stop: Stop | None = None, **options: Unpack[StageOptions]) -> StagedData:
    """Puts files, archives or folders on every node's own disk, reading them once for the whole job.

    A node that has the tree already reuses it. The tree counts as in use until the process ends. Collective. If it
    fails or is cancelled, it does so on all ranks, and leaves no partial tree.

    Args:
        source: A path on the shared file system, a URL, a pattern such as "a-{00..99}.tar", or a list of these.
            One source gives the tree its contents. Several, or a pattern, each get a name in it.
        stop: A `threading.Event` that cancels the call, as Ctrl-C does.
        scratch: The node-local folder to work under. Default: DDPNODE_SCRATCH, else the best on each node.
        unpack: "auto" unpacks an archive or a compressed file, "nested" also those inside it, and "never" copies.
        shard: Give each node only its share of a folder's files or of the sources, balanced by bytes.
        link: A symbolic link to make on each node, so that the folder has one fixed name.
        verify: Check the checksums of all files of a cached tree before reusing it, not only of those that changed.
        allow_unterminated: Accept a tar without its end marker, which otherwise counts as truncated.
        remove_at_end: Remove the tree when the last of the node's ranks ends, unless another process uses it.
        cache_limit: Evict idle trees above this many bytes. Default: DDPNODE_CACHE_LIMIT, else only to make room.
        stall_timeout: Seconds without progress before it fails. Default: DDPNODE_STALL_TIMEOUT, else 600.
        limits: What to refuse to go past: any of "path_bytes", "depth", "header_bytes", "entries" and "bytes".
        threads: How many write files and decode. Default: the cores of the node's ranks, from 2 to 16.
        chunk_bytes: The size of reads. Default: up to 4 MiB.
        include: One or more patterns for paths in the tree, such as "*.jpg". Only what matches is staged.
        exclude: What matches one of these is left out, even if it is included.
        everywhere: With `shard`, what matches one of these is staged on every node.
        join: The sources are the parts of one file of this name, in the order given.
        overflow: "link" makes the files for which scratch has no room links to the source. "fail" is the default.
        from_file: A text file with further sources, one to a line.
    """
    arguments = _core.stage_arguments(source, options)
    with _job.membership().turn("stage") as core:
        return _keep(_core.stage(core, *arguments, stop))


def stage_alone(source: Sources = (), *, stop: Stop | None = None, **options: Unpack[StageOptions]) -> StagedData:
    """Like `stage`, but only for this node, and not collective. It takes the same options, except for `shard`.

    Each node reads the source for itself. Of a node's processes that stage one source at once, one does the work.
    """
    _process.start()
    return _keep(_core.stage_alone(*_core.stage_arguments(source, options), stop))


def stage_out(
    local: AnyPath,
    destination: AnyPath,
    *,
    replace: bool = False,
    stall_timeout: Duration | None = None,
    retries: int = 8,
    rank: int | None = None,
    stop: Stop | None = None,
) -> Path:
    """Copies a file or a folder to the shared file system, whole or not at all, and returns the name that it got.

    `local` is never touched. Not collective.

    Args:
        local: The file or folder.
        destination: Its new name, or for a file also a folder to go into. `{rank}` and `{host}` expand in it.
        replace: Let a folder take the place of an existing one and all that it holds. A file always replaces a file.
        stall_timeout: Seconds without progress before it fails. Default: DDPNODE_STALL_TIMEOUT, else 600.
        retries: How often to repeat a call after an error that may pass.
        rank: What `{rank}` stands for. Default: this process's rank.
        stop: A `threading.Event` that cancels the call, as Ctrl-C does.
    """
    _process.start()
    paths = _core.as_path("local", local), _core.as_path("destination", destination)
    rank = _job.known_rank() if rank is None else rank
    return _core.stage_out(*paths, stop, replace=replace, stall_timeout=stall_timeout, retries=retries, rank=rank)


def pack(
    folder: AnyPath,
    archive: AnyPath,
    *,
    level: int = 3,
    threads: int | None = None,
    stall_timeout: Duration | None = None,
    stop: Stop | None = None,
) -> None:
    """Writes the contents of a folder to the archive that stages fastest, whole or not at all. Not collective.

    Args:
        folder: What to pack. Links in it are followed.
        archive: A name that ends in ".tar.zst". Plain tar reads the file too.
        level: zstd's level, from 1 to 19.
        threads: Default: this process's cores, up to 16.
        stall_timeout: Seconds without progress before it fails. Default: DDPNODE_STALL_TIMEOUT, else 600.
        stop: A `threading.Event` that cancels the call, as Ctrl-C does.
    """
    _process.start()
    paths = _core.as_path("folder", folder), _core.as_path("archive", archive)
    _core.pack(*paths, stop, level=level, threads=threads, stall_timeout=stall_timeout)


def make_index(
    source: AnyPath,
    *,
    allow_unterminated: bool = False,
    stall_timeout: Duration | None = None,
    stop: Stop | None = None,
) -> list[Path]:
    """Lets `stage_in_background` read a plain tar before it is staged, and returns the indexes' paths. Not collective.

    An index goes beside its tar, or into DDPNODE_INDEX_DIR. One that is up to date is kept.

    Args:
        source: The tar, or a folder that holds some.
        allow_unterminated: Accept a tar without its end marker, which otherwise counts as truncated.
        stall_timeout: Seconds without progress before it fails. Default: DDPNODE_STALL_TIMEOUT, else 600.
        stop: A `threading.Event` that cancels the call, as Ctrl-C does.
    """
    _process.start()
    path = _core.as_path("source", source)
    return _core.make_index(path, stop, allow_unterminated=allow_unterminated, stall_timeout=stall_timeout)


def _keep(tree: _core.Tree) -> StagedData:
    _process.at_end(tree.release)
    return staged_data_of(tree)
