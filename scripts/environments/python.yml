# What ./dev python builds and tests the Python package with.
name: ddpnode-python
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python 3.13.*
  - pip
  - nanobind 2.*
  - scikit-build-core
  - gxx_linux-64 14.*
  - cmake >=3.25
  - ninja
  - libarchive
  - zstd
  - isa-l
  - xxhash
  - nlohmann_json
  - cli11
  - libcurl
  # The tests need these too.
  - pytest
  - pytorch-cpu 2.*
  - numpy
  - openmpi 5.0.8 # the mpiexec of 5.0.10 and 5.0.11 can hang when a job fails
  - lightning 2.*
  - transformers
  - accelerate
  # A peer in benchmarks/.
  - webdataset
