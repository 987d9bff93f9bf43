"""A plug-in for Lightning. The manual is docs/python-plugins.md."""

import os
import re
import sys
import traceback
import warnings
from typing import Any

from ddpnode import _core, _launch, _once, _outbox, _process, _saving
from ddpnode._arguments import AnyPath
from ddpnode._errors import Error

try:
    from lightning.fabric.plugins import TorchCheckpointIO
except ImportError:
    from lightning_fabric.plugins import TorchCheckpointIO

__all__ = ["CheckpointIO"]


class CheckpointIO(TorchCheckpointIO):
    """Saves with `ddpnode.save` in the background, so that training does not wait for the shared file system.

    Use it as `Trainer(plugins=[CheckpointIO()])`, with `lightning` or with `pytorch_lightning`.
    """

    def __init__(self) -> None:
        super().__init__()
        # Both packages are usually installed, and each Trainer accepts only its own base class.
        if plugins := sys.modules.get("lightning_fabric.plugins"):
            plugins.CheckpointIO.register(type(self))

    def save_checkpoint(self, checkpoint: dict[str, Any], path: AnyPath, storage_options: object = None) -> None:
        """Returns once the checkpoint is safe, or for a `ModelCheckpoint`, once it is on scratch."""
        if storage_options is not None:
            raise TypeError("ddpnode.lightning.CheckpointIO takes no storage_options")
        _saving.save(checkpoint, path, background=True)
        callback = _calling_callback()
        if callback is None:
            _saving.wait()  # the script may load it next, and `load_from_checkpoint` knows no plug-in
        elif re.fullmatch(r"hpc_ckpt_\d+\.ckpt", os.path.basename(os.fsdecode(path))):
            _saving.wait()  # a signal has come during the callback, and Lightning requeues the job next
        elif callback.save_last == "link":  # made without the plug-in. If it dangles, a resume starts from step 0
            warnings.warn('save_last="link" makes training wait for each checkpoint: use save_last=True', stacklevel=2)
            _saving.wait()

    def load_checkpoint(self, path: AnyPath, *args: Any, **options: Any) -> dict[str, Any]:
        """Waits until what was saved is safe, and loads as Lightning does. Collective if there is a process group."""
        name = _core.as_path("path", path)
        _wait_on_all_ranks()
        try:
            return super().load_checkpoint(name, *args, **options)
        except TypeError:
            raise
        except Exception as error:
            raise Error(f"cannot load {name}: {error}") from error

    def remove_checkpoint(self, path: AnyPath) -> None:
        """Removes the checkpoint in the background, once all that was saved is safe."""
        _outbox.remove(_core.as_path("path", path))

    def teardown(self) -> None:
        """Waits until what was saved is safe, so that any rank can read it. Collective if there is a process group."""
        if sys.exc_info()[1] is None:
            _wait_on_all_ranks()
            return
        # Lightning is handling an exception. It must not be hidden, and other ranks may never get here.
        try:
            _saving.wait()
        except Error as error:
            _process.log("error", str(error))


def _wait_on_all_ranks() -> None:
    """Lightning saves on rank 0 alone."""
    if _launch.of_process_group():
        _once.once_per_job(_saving.wait)
    else:
        _saving.wait()


def _calling_callback() -> Any:
    """The `ModelCheckpoint` that is saving, or None. Lightning tells the plug-in nothing of it."""
    frames = (frame for frame, _ in traceback.walk_stack(None) if frame.f_code.co_name == "_save_checkpoint")
    return next((owner for frame in frames if hasattr(owner := frame.f_locals.get("self"), "save_last")), None)
