import tarfile
from pathlib import Path

from conan import ConanFile
from conan.tools.build import can_run
from conan.tools.cmake import CMake, cmake_layout


class DdpnodeTest(ConanFile):
    settings = "os", "arch", "compiler", "build_type"
    generators = "CMakeDeps", "CMakeToolchain", "VirtualRunEnv"

    def requirements(self) -> None:
        self.requires(self.tested_reference_str)

    def layout(self) -> None:
        cmake_layout(self)

    def build(self) -> None:
        cmake = CMake(self)
        cmake.configure()
        cmake.build()

    def test(self) -> None:
        if not can_run(self):
            return
        Path("hello.txt").write_text("hello\n", encoding="utf-8")
        with tarfile.open("data.tar.gz", "w:gz") as archive:
            archive.add("hello.txt")
        self.run("mpiexec -n 2 ./stage data.tar.gz", env="conanrun")
