#!/usr/bin/env python3
"""The manual cannot drift from the code: its C++ is cut from files that are compiled, and its links resolve."""

import re
import sys
import tempfile
from pathlib import Path
from urllib.parse import unquote

FENCE = re.compile(r"^ *(`{3,}|~{3,}) *(\S*).*\n((?:.*\n)*?) *\1 *$", re.MULTILINE)
ORIGIN = re.compile(r"<!-- from: (\S+) -->\s*\Z")
LINK = re.compile(r"\]\(<?([^)\s>]+)|^\[[^\]]+\]: +(\S+)|(?:src|href)=\"([^\"]+)\"", re.MULTILINE)
CPP = {"cpp", "c++", "cxx", "cc", "hpp"}


def lines_of(text):
    return "\n" + "\n".join(line.strip() for line in text.strip("\n").splitlines()) + "\n"


def is_compiled(root, file, seen=()):
    """Whether a CMake file in its folder or above names it, or a compiled file includes it."""
    for folder in file.parents:
        lists = folder / "CMakeLists.txt"
        if folder.is_relative_to(root) and lists.exists():
            words = re.split(r"[\s()]+", re.sub(r"#.*", "", lists.read_text()))
            if str(file.relative_to(folder)) in words:
                return True
    include = re.compile(rf'^#include "(.*/)?{re.escape(file.name)}"', re.MULTILINE)
    others = (other for folder in ("examples", "tests") for other in (root / folder).rglob("*.[ch]pp"))
    return any(
        other not in seen and include.search(other.read_text()) and is_compiled(root, other, (*seen, file))
        for other in others
    )


def excerpt_problems(root, text):
    for block in FENCE.finditer(text):
        is_cpp = block[2].lower() in CPP
        origin = ORIGIN.search(text[: block.start()])
        if not origin:
            if is_cpp:
                yield block.start(), "this C++ has no <!-- from: FILE --> line above it"
        elif not (file := root / origin[1]).is_file():
            yield block.start(), f"{origin[1]} does not exist"
        elif not block[3].strip() or lines_of(block[3]) not in lines_of(file.read_text()):
            yield block.start(), f"this is no verbatim excerpt of {origin[1]}"
        elif is_cpp and not is_compiled(root, file):
            yield block.start(), f"nothing compiles {origin[1]}"


def blanked(pattern, text):
    return re.sub(pattern, lambda match: re.sub(r".", " ", match[0]), text)


def anchors_of(page):
    """The names that GitHub gives a page's headings."""
    anchors = set()
    for heading in re.findall(r"^#+ +(.*?) *$", blanked(FENCE, page.read_text()), re.MULTILINE):
        name = re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")
        repeats = (f"{name}-{count}" for count in range(1, len(anchors) + 2))
        anchors.add(name if name not in anchors else next(other for other in repeats if other not in anchors))
    return anchors


def link_problems(page, text):
    for link in LINK.finditer(blanked(r"`[^`\n]*`", blanked(FENCE, text))):
        target = link[link.lastindex]
        if re.match(r"[a-z]+:", target):
            continue
        path, _, anchor = unquote(target).partition("#")
        file = page.parent / path if path else page
        if path.startswith("/") or not file.exists():
            yield link.start(), f"the link {target} leads nowhere"
        elif anchor and file.suffix == ".md" and anchor not in anchors_of(file):
            yield link.start(), f"the link {target} names no heading"


def merge_problems(text):
    for marker in re.finditer(r"^<{7} ", text, re.MULTILINE):
        yield marker.start(), "a merge conflict is left here"


def problems_in(root, page):
    text = page.read_text()
    for position, problem in (*excerpt_problems(root, text), *link_problems(page, text), *merge_problems(text)):
        line = text.count("\n", 0, position) + 1
        yield f"{page.relative_to(root)}:{line}: {problem}"


def check_the_checks():
    good = "<!-- from: examples/a.cpp -->\n```cpp\nf();\nf[0](x);\n```\n"
    cases = {
        good + "# A `b`, c\n[x](#a-b-c) [y](examples/a.cpp) [z](https://example.org) `a[0](b)`": None,
        "```cpp\nf();\n```\n": "no <!-- from",
        good.replace("f();", "g();"): "no verbatim excerpt",
        good.replace("f();", "();"): "no verbatim excerpt",
        good.replace("a.cpp", "b.cpp"): "nothing compiles",
        good.replace("a.cpp", "c.cpp"): "does not exist",
        "![x](docs/gone.svg)": "leads nowhere",
        "[x](README.md#gone)": "names no heading",
        "<<<<<<< HEAD\na\n=======\nb\n>>>>>>> other\n": "merge conflict",
    }
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        (root / "examples").mkdir()
        (root / "examples/CMakeLists.txt").write_text("add_executable(a a.cpp) # b.cpp\n")
        for name in ("a.cpp", "b.cpp"):
            (root / "examples" / name).write_text("int main() {\n  f();\n  f[0](x);\n}\n")
        for text, expected in cases.items():
            (root / "README.md").write_text(text)
            found = list(problems_in(root, root / "README.md"))
            assert len(found) == 1 and expected in found[0] if expected else not found, (text, found)


def main():
    check_the_checks()
    root = Path(__file__).resolve().parents[2]
    pages = sorted([*root.glob("*.md"), *root.glob("docs/**/*.md"), *root.glob("tests/*/README.md")])
    assert root / "docs/installing.md" in pages
    problems = [problem for page in pages for problem in problems_in(root, page)]
    print(*problems, f"{len(pages)} pages, {len(problems)} problems", sep="\n")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
