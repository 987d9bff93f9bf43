# The package managers of ./dev packaging.
name: ddpnode-packaging
channels:
  - conda-forge
  - nodefaults
dependencies:
  - conan 2.*
  - vcpkg
