# The tools of ./dev lint and ./dev format.
name: ddpnode-lint
channels:
  - conda-forge
  - nodefaults
dependencies:
  - clang-tools 22.*
  - clang-format 22.*
  - clangxx 22.*
  - compiler-rt 22.*
  - shellcheck
  - ruff
  - mypy
