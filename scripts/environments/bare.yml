# Only Python, for tests of the portable wheel and of packed environments.
name: ddpnode-bare
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python 3.13.*
  - pip
