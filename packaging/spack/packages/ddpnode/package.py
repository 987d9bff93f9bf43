"""The Spack package. It builds the checkout that it is part of: see docs/installing.md."""

from pathlib import Path

from spack.package import CMakePackage, conflicts, depends_on, variant, version


class Ddpnode(CMakePackage):
    """Multi-node LibTorch training on Slurm and LSF: data staging, data-parallel training and checkpoints."""

    git = Path(__file__).resolve().parents[4].as_uri()
    version("main", branch="main")

    variant("remote", default=True, description="URLs as sources")
    variant("torch", default=False, description="DDP, checkpoints and the Trainer")

    conflicts("%gcc@:10")
    conflicts("%gcc@:11", when="+torch")
    conflicts("%clang@:15")

    depends_on("c", type="build")
    depends_on("cxx", type="build")
    depends_on("cmake@3.25:", type="build")
    depends_on("cli11", type="build")
    for name in "mpi@3.1:", "zstd", "libarchive", "xxhash", "nlohmann-json", "libisal":
        depends_on(name)
    depends_on("curl@7.88:", when="+remote")
    depends_on("py-torch@1.13:", when="+torch")

    def cmake_args(self) -> list[str]:
        return [
            self.define_from_variant("DDPNODE_WITH_REMOTE", "remote"),
            self.define_from_variant("DDPNODE_WITH_TORCH", "torch"),
            self.define("DDPNODE_BUILD_EXAMPLES", False),
        ]
