#!/usr/bin/env python3
"""Includes follow the layers of docs/architecture.md, and public names are declared in public headers."""

import re
import sys
from pathlib import Path

INCLUDE = Path(__file__).resolve().parents[2] / "include"

LIBRARIES = {
    "MPI": r"mpi(-ext)?\.h",
    "JSON": r"nlohmann/.*",
    "xxHash": r"xxhash\.h",
    "codecs": r"(zstd|zstd_errors|archive|archive_entry|zlib|isa-l|isa-l/.*)\.h",
    "curl": r"curl/\w+\.h",
    "image codecs": r"(jpeglib|jerror|png)\.h",
    "CUDA": r"(nccl|cuda\w*)\.h|(c10|ATen)/cuda/.*",
    "LibTorch": r"(torch|ATen|c10)/.*",
    # Standard C++ and POSIX, and one header without macros. Others would leak theirs: see base/linux.hpp.
    "system": r"\w+|(arpa/inet|dirent|dlfcn|fcntl|fnmatch|poll|pthread|pwd|sched|semaphore|signal|unistd|emmintrin"
    r"|sys/(mman|stat|types|wait|vfs))\.h|stopping here.*",
}

# What each folder of detail/ is built on. It may include these, and whatever they may.
# A public header counts as what it includes.
BUILT_ON = {
    "base": {"system"},
    "report": {"base"},
    "fs": {"report", "xxHash"},
    "cluster": {"fs"},
    "launch": {"cluster"},
    "group": {"cluster", "JSON"},
    "mpi": {"launch", "group", "MPI"},
    "unpack": {"fs", "codecs"},
    "source": {"unpack", "group"},
    "remote": {"source", "curl"},
    "scratch": {"source"},
    "stage_in": {"scratch"},
    "stage_out": {"cluster"},
    "weights": {"unpack", "stage_out", "JSON"},
    "checkpoint": {"scratch", "weights"},
    "images": {"base", "image codecs"},
    "transport": {"mpi", "LibTorch", "CUDA"},
    "optim": {"transport"},
    "state": {"optim", "checkpoint"},
    "reducer": {"optim"},
    "data": {"transport"},
    "loop": {"state", "reducer", "data"},
}

# What a public header must not reach, however indirectly. Only nccl.hpp may reach CUDA, only remote.hpp curl, and
# only images.hpp and image_files.hpp the image codecs.
OUT_OF_REACH = {
    **dict.fromkeys(["error", "log", "seconds", "topology"], {"MPI", "xxHash", "codecs", "LibTorch"}),
    **dict.fromkeys(["job", "once"], {"xxHash", "codecs", "LibTorch"}),
    **dict.fromkeys(["pack", "stage_alone", "stage_options", "stage_out", "staged_data"], {"MPI", "LibTorch"}),
    **dict.fromkeys(["remote", "image_files", "image_options"], {"MPI", "LibTorch"}),
    "staging": {"JSON", "LibTorch"},
    "ddp": {"unpack", "scratch", "stage_out", "weights", "checkpoint"},
}


def read_headers():
    """The text of each of our headers, by a name such as ddpnode/detail/base/file.hpp."""
    return {str(file.relative_to(INCLUDE)): file.read_text() for file in INCLUDE.rglob("*.hpp")}


def includes_of(texts):
    pattern = re.compile(r'^\s*#\s*include\s*[<"](.+?)[>"]', re.MULTILINE)
    return {header: pattern.findall(text) for header, text in texts.items()}


def kind_of(name):
    """A layer, a library, "public" or "unknown"."""
    if ours := re.fullmatch(r"ddpnode/(?:detail/(\w+)/.*|\w+\.hpp)", name):
        return ours[1] or "public"
    return next((library for library, pattern in LIBRARIES.items() if re.fullmatch(pattern, name)), "unknown")


def is_public(name):
    return kind_of(name) == "public"


def is_impl(name):
    return name.endswith("_impl.hpp")


def when_precompiled(includes):
    """The includes that are left when the public headers leave out their bodies."""
    return {
        header: [name for name in names if not (is_public(header) and is_impl(name))]
        for header, names in includes.items()
    }


def reach(includes, header, through=lambda name: True):
    """For each file that `header` leads to, a shortest chain of includes."""
    chains, queue = {header: [header]}, [header]
    for current in queue:
        for name in includes.get(current, []):
            if name not in chains:
                chains[name] = [*chains[current], name]
                if through(name):
                    queue.append(name)
    return chains


def kinds_reached(includes, header):
    return {kind_of(name) for name in reach(includes, header)}


def layer_problems(includes):
    for header in sorted(includes):
        layer = kind_of(header)
        if layer == "public":
            banned = {"unknown", *OUT_OF_REACH.get(Path(header).stem, ())}
            if header != "ddpnode/nccl.hpp":
                banned.add("CUDA")
            if header != "ddpnode/remote.hpp":
                banned.add("curl")
            if header not in ("ddpnode/images.hpp", "ddpnode/image_files.hpp"):
                banned.add("image codecs")
            chains = [chain for name, chain in reach(includes, header).items() if kind_of(name) in banned]
        elif layer in BUILT_ON:
            allowed = {"public", *reach(BUILT_ON, layer)}
            direct = reach(includes, header, is_public)
            if is_impl(header) and "ddpnode/job.hpp" in direct:  # the bodies of a header that takes a Job
                allowed.update(reach(BUILT_ON, "mpi"))
            chains = [
                chain
                for name, chain in reach(includes, header).items()
                if kind_of(name) not in allowed and (name in direct or kind_of(name) == "MPI")
            ]
        else:
            yield f"{header} is in no known layer"
            continue
        if chains:
            yield f"{header} may not reach {kind_of(chains[0][-1])}: {' -> '.join(chains[0])}"


def direction_problems(includes):
    declarations = when_precompiled(includes)
    public = [header for header in includes if is_public(header)]
    with_bodies = {header for header in public if any(map(is_impl, reach(includes, header)))}
    behind_bodies = {name for header in includes if is_impl(header) for name in reach(includes, header)}
    before_bodies = {name for header in public for name in reach(declarations, header)}
    for header in sorted(includes):
        if any(header in reach(declarations, name) for name in declarations[header]):
            yield f"{header} is part of a cycle"
        if not is_public(header) and (header in before_bodies or header not in behind_bodies):
            for name in sorted(with_bodies.intersection(includes[header])):
                yield f"{header} includes {name}: only an *_impl.hpp, or a part that only such files include, may"


NOT_CODE = re.compile(
    r"""//.*|/\*[\s\S]*?\*/|R"(\w*)\([\s\S]*?\)\1"|"(?:\\.|[^"\\\n])*"|'(?:\\\w+|\\.|[^'\\\n])'|^\s*#(?:.*\\\n)*.*""",
    re.MULTILINE,
)


def declared_in(text):
    """(name, whether it is a function) for what a header declares in namespace ddpnode itself."""
    scopes = []  # the name of each namespace that is open, and None for any other brace
    for statement, mark in re.findall(r"([^{};]*)([{};])", NOT_CODE.sub(" ", text)):
        namespace = re.search(r"\bnamespace\s*([\w:]*)\s*$", statement)
        if scopes == ["ddpnode"] and not namespace and not re.match(r"\s*([,)]|static_assert|$)", statement):
            while re.search(r"<[^<>]*>|\[\[.*?\]\]", statement):
                statement = re.sub(r"<[^<>]*>|\[\[.*?\]\]", " ", statement)
            kind = re.search(r"\b(?:enum class|enum|class|struct|using|concept)\s+([\w:]+)", statement)
            other = re.search(r"([\w:~]+)\s*(\(|=|$)", re.sub(r"\boperator\s*(\(\)|[^(]+)", "operator", statement))
            if kind and (mark == "{" or "=" in statement):
                yield kind[1], False
            elif other and not kind:
                yield other[1], other[2] == "("
        if mark == "{":
            scopes.append(namespace[1] if namespace else None)
        elif mark == "}":
            scopes.pop()


def name_problems(texts):
    """Under detail/, namespace ddpnode holds only members, and bodies of functions that a public header declares."""
    public = {name for header in texts if is_public(header) for name, _ in declared_in(texts[header])}
    for header in sorted(name for name in texts if not is_public(name)):
        for name, is_function in declared_in(texts[header]):
            if "::" not in name and not (is_function and name in public):
                yield f"{header} declares the public name ddpnode::{name}"


def problems_in(texts):
    includes = includes_of(texts)
    return [*layer_problems(includes), *direction_problems(includes), *name_problems(texts)]


def check_the_check():
    def tree(**files):
        """A file is a name such as job or base__a. Its words are what it includes."""

        def path(word):
            return word if "." in word else f"ddpnode/{'detail/' * ('__' in word)}{word.replace('__', '/')}.hpp"

        return {path(name): "".join(f"#include <{path(word)}>\n" for word in files[name].split()) for name in files}

    def named(code):
        return {"ddpnode/a.hpp": "namespace ddpnode { int f(); }", "ddpnode/detail/base/a.hpp": code}

    job = {"job": "mpi.h mpi__job_impl", "mpi__job_impl": "job mpi__part", "mpi__part": ""}
    staging = {**job, "staging": "job stage_in__staging_impl", "stage_in__staging_impl": "staging mpi__part"}
    for texts, expected in (
        (tree(**staging), None),
        (tree(**job, loop__a_impl="loop__b", loop__b="job"), None),
        (tree(unpack__a="mpi.h"), "may not reach MPI"),
        (tree(base__a="../fs/b.hpp"), "may not reach unknown"),
        (tree(base__a="link.h"), "may not reach unknown"),
        (tree(fs__a="group__b"), "may not reach group"),
        (tree(reducer__a="state__b"), "may not reach state"),
        (tree(base__a="log", log="report__b"), "may not reach report"),
        (tree(**staging, stage_in__a="stage_in__staging_impl"), "may not reach MPI"),
        (tree(**job, pack="job"), "may not reach MPI"),
        (tree(staging="c10/core/Device.h"), "may not reach LibTorch"),
        (tree(trainer="nccl.h"), "may not reach CUDA"),
        (tree(remote="remote__a_impl", remote__a_impl="curl/curl.h"), None),
        (tree(source__a="curl/curl.h"), "may not reach curl"),
        (tree(staging="remote__a", remote__a="curl/curl.h"), "may not reach curl"),
        (tree(loader="images__a", images__a="png.h"), "may not reach image codecs"),
        (tree(images__a="torch/types.h"), "may not reach LibTorch"),
        (tree(other__a=""), "no known layer"),
        (tree(base__a="base__a"), "cycle"),
        (tree(**job, loop__a_impl="loop__b", loop__b="job", trainer="loop__b"), "only an *_impl.hpp"),
        (named("namespace ddpnode { namespace detail { struct A {}; } class B; struct B::C {}; int f() {} }"), None),
        (named("namespace ddpnode { B::B() : a_{1}, b_('}') {} B& B::operator=(B&&) = default; }"), None),
        (named("namespace ddpnode { struct A {}; }"), "ddpnode::A"),
        (named("namespace ddpnode { template <class T = int> std::vector<T> g(T) {} }"), "ddpnode::g"),
        (named("namespace ddpnode { inline constexpr int most = 1; }"), "ddpnode::most"),
    ):
        found = problems_in(texts)
        assert len(found) == 1 and expected in found[0] if expected else not found, (texts, found)


if __name__ == "__main__":
    check_the_check()
    headers = read_headers()
    problems = problems_in(headers)
    print(*problems, f"layers: {len(headers)} headers, {len(problems)} problems", sep="\n")
    sys.exit(1 if problems or not headers else 0)
