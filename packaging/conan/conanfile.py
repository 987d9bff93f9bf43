"""The Conan 2 recipe. It packages the checkout that it is part of: conan create packaging/conan"""

import re
from pathlib import Path
from typing import Any

from conan import ConanFile
from conan.errors import ConanInvalidConfiguration
from conan.tools.build import check_min_cppstd
from conan.tools.cmake import CMake, CMakeToolchain, cmake_layout
from conan.tools.files import copy


class Ddpnode(ConanFile):
    name = "ddpnode"
    description = "Multi-node LibTorch training on Slurm and LSF: data staging, data-parallel training and checkpoints"
    license = "MIT"
    topics = ("hpc", "mpi", "libtorch", "slurm", "lsf", "header-only")
    package_type = "header-library"
    settings: Any = "os", "arch", "compiler", "build_type"
    no_copy_source = True

    # Off means the site's own, which CMake finds when the user's project is configured.
    options = {"with_mpi": [True, False], "with_torch": [True, False]}
    default_options = {
        "with_mpi": False,
        "with_torch": False,
        "libarchive/*:with_bzip2": True,
        "libarchive/*:with_lz4": True,
        "libarchive/*:with_lzma": True,
        "libarchive/*:with_zstd": True,
    }

    @property
    def _checkout(self) -> Path:
        return Path(self.recipe_folder).resolve().parents[1]

    def set_version(self) -> None:
        project = (self._checkout / "CMakeLists.txt").read_text(encoding="utf-8")
        self.version = re.findall(r"project\(ddpnode VERSION (\S+)", project)[0]

    def export_sources(self) -> None:
        for name in ("CMakeLists.txt", "LICENSE"):
            copy(self, name, self._checkout, self.export_sources_folder, excludes="*/*")
        for name in ("cmake", "include"):
            copy(self, "*", self._checkout / name, Path(self.export_sources_folder) / name)

    def layout(self) -> None:
        cmake_layout(self)

    def requirements(self) -> None:
        self.requires("libarchive/[>=3.6 <4]")
        self.requires("nlohmann_json/[>=3.11 <4]")
        self.requires("xxhash/[>=0.8 <1]")
        self.requires("zlib/[>=1.2.11 <2]")
        self.requires("zstd/[>=1.5 <2]")
        if self.settings.arch == "x86_64":
            self.requires("isa-l/[>=2.30 <3]")
        if self.options.with_mpi:  # type: ignore[attr-defined]
            self.requires("openmpi/[>=4.1 <6]")
        if self.options.with_torch:  # type: ignore[attr-defined]
            self.requires("libtorch/[>=2 <3]")

    def validate(self) -> None:
        if self.settings.os != "Linux":
            raise ConanInvalidConfiguration("ddpnode runs on Linux only")
        check_min_cppstd(self, 20)

    def package_id(self) -> None:
        self.info.clear()

    def generate(self) -> None:
        toolchain = CMakeToolchain(self)
        toolchain.cache_variables["DDPNODE_HEADERS_ONLY"] = True
        toolchain.generate()

    def build(self) -> None:
        CMake(self).configure()

    def package(self) -> None:
        CMake(self).install()
        copy(self, "LICENSE", self.source_folder, Path(self.package_folder) / "licenses")

    def package_info(self) -> None:
        self.cpp_info.bindirs = []
        self.cpp_info.libdirs = []
        # Users get our own CMake package, because a generated one could not link the site's MPI.
        self.cpp_info.set_property("cmake_find_mode", "none")
        self.cpp_info.builddirs = ["share/cmake/ddpnode"]
