"""Staging on several nodes for the `ddpnode` command, in a launch that has no MPI.

Each argument is a request, and each line that it prints a tree, in the format of tools/launcher/message.hpp.
"""

import logging
import os
import sys
from typing import Any
from urllib.parse import quote, unquote_to_bytes

import ddpnode

_LISTS = "source", "include", "exclude", "everywhere"
_TYPES = {"shard": bool, "verify": bool, "allow_unterminated": bool, "cache_limit": int, "stall_timeout": float}


def _arguments_in(line: str) -> dict[str, Any]:
    fields: dict[str, list[str]] = {}
    name = ""
    for word in os.fsencode(line).split(b" ")[1:]:
        key, _, value = word.partition(b"=")
        fields.setdefault(name := key.decode() or name, []).append(os.fsdecode(unquote_to_bytes(value)))
    fields.pop("name", None)
    return {key: values if key in _LISTS else _TYPES.get(key, str)(values[0]) for key, values in fields.items()}


def main() -> None:
    logging.basicConfig(format="ddpnode: %(message)s")
    logging.getLogger("ddpnode").setLevel(logging.DEBUG)  # DDPNODE_LOG_LEVEL has chosen already
    try:
        trees = [ddpnode.stage(**_arguments_in(line)) for line in sys.argv[1:]]
    except (ddpnode.Error, ValueError) as error:
        sys.exit(f"ddpnode: error: {error}" if os.environ["RANK"] == "0" else 1)
    for tree in trees:
        path, reused = quote(os.fsencode(tree.path)), str(tree.reused).lower()
        print(f"tree path={path} files={len(tree.files)} size={tree.bytes} skipped={tree.skipped} reused={reused}")
