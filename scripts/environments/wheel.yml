# What ./dev wheel builds with: the C library of RHEL 8, and the libraries that the wheel bundles.
name: ddpnode-wheel
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python 3.12.*
  - pip
  - wheel
  - nanobind 2.*
  - scikit-build-core
  - auditwheel
  - patchelf
  - gxx_linux-64 14.*
  - sysroot_linux-64 2.28.*
  - cmake >=3.25
  - ninja
  - libarchive * lgpl_* # without lzo, which is under the GPL
  - zstd
  - isa-l
  - xxhash
  - nlohmann_json
  - cli11
  - libcurl
  # This build rules out ICU, which has 36 MB and needs a libstdc++ that RHEL 8 lacks. That also holds libcurl back.
  - libxml2-16 2.15.4 hbdfff7e_*
