# The oldest PyTorch that the manual names.
name: ddpnode-oldest-torch
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python 3.12.*
  - pip
  - pytest
  - numpy
  - pytorch-cpu 2.4.*
