"""One small data set in several forms, and short ways to make a case of a source."""

import random

from casekit import Case, pipe, save, tar, zipped

TREE = {
    "d/train/cat/1.jpg": random.Random(1).randbytes(200_000),
    "d/train/dog/2.jpg": random.Random(2).randbytes(70_001),
    "d/labels.csv": b"file,label\n" * 9_000,
    "d/empty": b"",
}
TAR = tar(TREE)
GZ = pipe("gzip", TAR)
ZIP = zipped(TREE)
TEXT = b'{"a": 1}\n' * 999
NESTED = ["--unpack", "nested"]
QUIET = r"\A(?![\s\S]*warning)"


def file(name, data, tree=None, says="", flags=(), check=None):
    return lambda: Case(save(name, data), tree, says, list(flags), check)


def folder(tree):
    for name, data in tree.items():
        save(f"src/{name}", data)
    return "src"


def shell(command, source, tree=None, says="", start=TREE, flags=(), check=None):
    """Runs `command` in a folder src that holds `start`."""

    def make():
        pipe(f"cd {folder(start)} && {command}")
        return Case(source, tree, says, list(flags), check)

    return make
