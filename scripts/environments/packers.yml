# What makes the archives of `ddpnode run --env`, and a container to run it in.
name: ddpnode-packers
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python 3.13.*
  - conda-pack
  - apptainer
