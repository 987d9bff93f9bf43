"""What ddpnode raises."""

import importlib
import re
import traceback
from types import ModuleType


class Error(RuntimeError):
    """The base of every error that ddpnode raises, apart from `TypeError` and `ValueError` for wrong arguments."""


class CollectiveError(Error):
    """An error that every rank raises from the same call, with the same text. The job can go on."""


class Preempted(SystemExit):
    """The job was told to stop or ran out of time, and its checkpoint is safe. Uncaught, the process exits with 75.

    Every rank raises it from the same call. It is no `Error`, so `except Exception` lets it pass.
    """

    def __init__(self, message: str, step: int) -> None:
        self.args = (message, step)
        self.code = 75
        self.step = step
        """The step that the next run resumes from."""

    def __str__(self) -> str:
        return str(self.args[0])


def describe(error: BaseException) -> str:
    """The exception and its traceback, as text that another rank can raise."""
    if type(error) is Error:
        return str(error)
    summary = "".join(traceback.format_exception_only(error)).strip()
    text = f"{summary}\n\n{''.join(traceback.format_exception(error))}".rstrip()
    return text.encode(errors="backslashreplace").decode()


def require_version(module: ModuleType, oldest: str, purpose: str) -> None:
    def release(version: str) -> list[int]:
        return [int(number) for number in re.findall(r"\d+", version)[:2]]

    if release(module.__version__) < release(oldest):
        raise Error(f"{purpose} needs {module.__name__} {oldest} or later, but this is {module.__version__}")


def import_torch(purpose: str) -> ModuleType:
    try:
        torch = importlib.import_module("torch")
    except ImportError as error:
        raise Error(f"{purpose} needs PyTorch, which cannot be imported: {error}") from error
    require_version(torch, "2.4", purpose)
    return torch
