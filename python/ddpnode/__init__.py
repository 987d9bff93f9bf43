"""Read-once staging and safe checkpoints for multi-node PyTorch jobs. Start at docs/python-tutorial.md.

A *collective* call must be made by all ranks of the job, in the same order. Wrong arguments raise `TypeError` or
`ValueError`, and all else an `Error`. Records go to the logger "ddpnode".
"""

import typing as _typing

from ddpnode import _errors
from ddpnode._arguments import StageOptions
from ddpnode._background import PendingStage, stage_in_background
from ddpnode._checkpointer import Checkpointer
from ddpnode._core import __version__
from ddpnode._errors import CollectiveError, Error, Preempted
from ddpnode._job import Job, job, scratch
from ddpnode._once import once_per_job, once_per_node
from ddpnode._saving import save, wait
from ddpnode._staged_data import FileList, StagedData
from ddpnode._staging import make_index, pack, stage, stage_alone, stage_out

if _typing.TYPE_CHECKING:
    from ddpnode._loader import DataLoader as DataLoader
else:

    def __getattr__(name: str) -> object:
        """DataLoader derives from PyTorch's, so it is imported only when it is asked for, and not by `import *`."""
        if name != "DataLoader":
            raise AttributeError(f"module 'ddpnode' has no attribute {name!r}")
        _errors.import_torch("ddpnode.DataLoader")
        from ddpnode._loader import DataLoader

        return DataLoader


__all__ = [
    "Checkpointer",
    "CollectiveError",
    "Error",
    "FileList",
    "Job",
    "PendingStage",
    "Preempted",
    "StageOptions",
    "StagedData",
    "__version__",
    "job",
    "make_index",
    "once_per_job",
    "once_per_node",
    "pack",
    "save",
    "scratch",
    "stage",
    "stage_alone",
    "stage_in_background",
    "stage_out",
    "wait",
]
