# The Python package and its command, from the checkout that this is part of: see docs/python.md.
package:
  name: ddpnode
  version: 0.1.0

source:
  path: ../..

build:
  script: ${{ PYTHON }} -m pip install . --no-deps --no-build-isolation --config-settings=cmake.define.DDPNODE_WITH_REMOTE=ON

requirements:
  build:
    - ${{ compiler('c') }}
    - ${{ compiler('cxx') }}
    - sysroot_linux-64 2.28.*
    - cmake >=3.25
    - ninja
  host:
    - python >=3.10
    - pip
    - nanobind 2.*
    - scikit-build-core >=0.10
    - cli11
    - isa-l
    - libarchive
    - libcurl >=7.88
    - nlohmann_json
    - xxhash
    - zstd
  run:
    - python
    - isa-l
    - __glibc >=2.28

tests:
  - script:
      - echo hello >hello.txt
      - ddpnode run --stage DATA=hello.txt -- grep hello {DATA}/hello.txt
      - python -c "import ddpnode; assert ddpnode.stage('hello.txt').bytes == 6"

about:
  summary: Read-once staging and safe checkpoints for multi-node PyTorch jobs
  license: MIT
  license_file: LICENSE
