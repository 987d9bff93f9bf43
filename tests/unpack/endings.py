#!/usr/bin/env python3
"""What follows a whole archive or stream: padding is passed over, other bytes earn a warning, and damage is refused."""

import tarfile

from casekit import flipped, main, pipe, tar, zipped
from samples import GZ, NESTED, QUIET, TAR, TEXT, TREE, ZIP, file, shell

NOTE = b"\n<!-- served in 0.2 s -->\n"
WARNS = "warning: .*extra bytes after their end"
TOOLS = ["gzip", "zstd", "xz", "bzip2", "lz4"]
# xz stores what it cannot compress, so the end of the inner stream shows in the outer one.
HOLDS_XZ = {"a": TREE["d/train/cat/1.jpg"], "b.xz": pipe("xz", TEXT), "c": TREE["d/train/dog/2.jpg"]}
CUT_OUTER_ZIP = zipped({"inner.zip": ZIP, "b": b"x"}, method=0).partition(ZIP)[0] + ZIP + NOTE


def zeroed(data, start, end):
    return data[:start] + bytes(end - start) + data[end:]


CASES = {
    **{
        f"{tool} with an empty stream and padding between two": file(
            "a.gz", pipe(tool, TEXT) + pipe(tool) + bytes(100) + pipe(tool, TEXT) + b"\n", {"a": TEXT * 2}, QUIET
        )
        for tool in TOOLS
    },
    **{
        f"{tool} whose second stream is {fault}": file("a.gz", pipe(tool, TEXT) + second, says="damaged|truncated")
        for tool in TOOLS
        for fault, second in [("cut", pipe(tool, TEXT)[:3]), ("flipped", flipped(pipe(tool, TEXT), 0))]
    },
    "junk in a tar's last record": file("d.tar", tar({"a": b"x"})[:2048].ljust(10240, b"j"), {"a": b"x"}, WARNS),
    "a damaged tar after another": file("d.tar", TAR + flipped(TAR, 0), says="follow its end marker"),
    "a zip with a line end": file("d.zip", ZIP + b"\r\n", TREE, QUIET),
    **{
        f"{note} after {tool}": file("a.gz", pipe(tool, TEXT) + note, {"a": TEXT}, WARNS)
        for tool in [*TOOLS, "xz -F lzma"]
        for note in (NOTE, b"done")
    },
    **{
        f"text after a tar in {tool}": file("d.tgz", pipe(tool, TAR) + NOTE, TREE, WARNS)
        for tool in ["lz4 -l", "lz4 -B4 -BX --no-frame-crc", "xz -0 -C sha256 --block-size=9999", "xz -0 -C none"]
    },
    "text after an xz that holds another": file("d.txz", pipe("xz -0", tar(HOLDS_XZ)) + NOTE, HOLDS_XZ, WARNS),
    **{
        f"{tool} with a wiped header in the middle": file(
            "a.gz", pipe(tool, TEXT) + b"?" * 9 + pipe(tool, TEXT)[9:] + pipe(tool, TEXT), says="damaged"
        )
        for tool in TOOLS
    },
    "text after a tar": file("d.tar", TAR + NOTE * 999, TREE, WARNS),
    "text after an inner archive": file(
        "d.tar", tar({"a.zip": zipped({"b": b"x"}) + NOTE}), {"a/b": b"x"}, f"{WARNS}.*a.zip", NESTED
    ),
    "a line end after one block of zeros": file("d.tar", tar({"a": b"x"})[:2047] + b"\n", {"a": b"x"}, QUIET),
    "a damaged old tar after another": file("d.tar", TAR + zeroed(TAR, 257, 265), says="follow its end marker"),
    "a tar whose last header is wiped": file(
        "d.tar", zeroed(tar({"a": b"x", "b": TEXT * 9}, format=tarfile.USTAR_FORMAT), 1024, 4096), says="damaged"
    ),
    "a small tar with a wiped stretch": file(
        "d.tar", zeroed(tar({"a": b"x", "b": b"y" * 1024, "c": b"z"}), 1024, 2048), says="damaged"
    ),
    "an earlier header in a tar's last record": file(
        "d.tar", tar({"a": b"x" * 10240})[:11776] + b"j" * 512 + TAR[:512], {"a": b"x" * 10240}, WARNS
    ),
    "a cut tar after another": file("d.tar", TAR + TAR[:300], says="damaged"),
    "text after a zip": file("d.zip", ZIP + NOTE, TREE, WARNS),
    "much text after a zip": file("d.zip", ZIP + NOTE * 9999, TREE, WARNS),
    "text after a zip with bzip2": file("d.zip", zipped(TREE, method=12) + NOTE * 999, TREE, WARNS),
    "text around a zip": file("d.zip", NOTE + ZIP + NOTE, TREE, WARNS),
    "a cut zip after another": file("d.zip", ZIP + ZIP[:999], says="truncated"),
    "a cut zip that holds a whole one": file("d.zip", CUT_OUTER_ZIP, says="truncated"),
    "the same, self-extracting": file("d.zip", b"MZ" + CUT_OUTER_ZIP, says="truncated"),
    "text after a 7z": shell("7z a ../d.7z d && echo signed >>../d.7z", "d.7z", TREE, WARNS),
    "a 7z alone": shell("7z a ../d.7z d", "d.7z", TREE, QUIET),
    "a wrong checksum before text": file("d.tgz", flipped(GZ, len(GZ) - 6) + NOTE, says="damaged"),
}

if __name__ == "__main__":
    main(CASES)
