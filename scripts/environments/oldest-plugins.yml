# The oldest Transformers that the manual names, and the oldest PyTorch with which it can resume.
name: ddpnode-oldest-plugins
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python 3.12.*
  - pip
  - pytest
  - numpy
  - pytorch-cpu 2.6.*
  - transformers 5.3.*
  - accelerate
  - lightning 2.*
