# Finds what a component needs, under whatever name the system, conda-forge, vcpkg or Conan gives it.
# Used by the build and by the installed package alike.
#
#   ddpnode_find_dependencies(<core|staging|torch|nccl> <problem>)
#
# defines the target ddpnode::<component>_dependencies, or sets <problem> to a sentence on what is missing.
# Call it outside any function: a CUDA LibTorch enables the CUDA language, which CMake allows only there.

macro(ddpnode_find_dependencies component problem)
  if("${component}" STREQUAL "torch" AND NOT TARGET ddpnode::torch_dependencies)
    find_package(Torch QUIET GLOBAL)
  endif()
  _ddpnode_collect_dependencies(${component} ${problem})
endmacro()

macro(_ddpnode_first_target)
  foreach(_target ${ARGN})
    if(NOT _found AND TARGET ${_target})
      set(_found ${_target})
    endif()
  endforeach()
endmacro()

# Appends to `libraries` the first of TARGETS that the user's project has or that one of PACKAGES defines, else a
# library found by its HEADER and LIBRARY. With a HINT it is required.
macro(_ddpnode_use name)
  cmake_parse_arguments(_use "" "HEADER;LIBRARY;HINT" "PACKAGES;TARGETS" ${ARGN})
  set(_found "")
  _ddpnode_first_target(${_use_TARGETS})
  foreach(_package IN LISTS _use_PACKAGES)
    if(NOT _found)
      find_package(${_package} QUIET GLOBAL)
      _ddpnode_first_target(${_use_TARGETS})
    endif()
  endforeach()
  if(NOT _found AND _use_LIBRARY)
    find_path(DDPNODE_${name}_INCLUDE_DIR ${_use_HEADER})
    find_library(DDPNODE_${name}_LIBRARY ${_use_LIBRARY})
    if(DDPNODE_${name}_INCLUDE_DIR AND DDPNODE_${name}_LIBRARY)
      set(_found ${DDPNODE_${name}_LIBRARY})
      list(APPEND includes ${DDPNODE_${name}_INCLUDE_DIR})
    endif()
  endif()
  list(APPEND libraries ${_found})
  if(NOT _found AND _use_HINT)
    set(${problem} "ddpnode::${component} needs ${name}, which was not found: ${_use_HINT}." PARENT_SCOPE)
    return()
  endif()
endmacro()

function(_ddpnode_collect_dependencies component problem)
  set(${problem} "" PARENT_SCOPE)
  if(TARGET ddpnode::${component}_dependencies)
    return()
  endif()
  set(libraries "")
  set(includes "")
  set(definitions "")

  if(component STREQUAL "core")
    _ddpnode_use(threads PACKAGES Threads TARGETS Threads::Threads HINT "use a compiler with POSIX threads")
    list(APPEND libraries ${CMAKE_DL_LIBS})
    _ddpnode_use(MPI PACKAGES MPI TARGETS MPI::MPI_CXX MPI::MPI_C
      HINT "load your site's MPI module, or install libopenmpi-dev (Debian) or openmpi (conda-forge)")
    _ddpnode_use(nlohmann_json PACKAGES nlohmann_json TARGETS nlohmann_json::nlohmann_json
      HINT "install nlohmann-json3-dev (Debian) or nlohmann_json (conda-forge)")
  elseif(component STREQUAL "staging")
    _ddpnode_use(zstd PACKAGES zstd TARGETS zstd::libzstd zstd::libzstd_shared zstd::libzstd_static
      HEADER zstd.h LIBRARY zstd HINT "install libzstd-dev (Debian) or zstd (conda-forge)")
    _ddpnode_use(libarchive PACKAGES LibArchive TARGETS LibArchive::LibArchive
      HINT "install libarchive-dev (Debian) or libarchive (conda-forge)")
    _ddpnode_use(xxHash PACKAGES xxHash TARGETS xxHash::xxhash HEADER xxhash.h LIBRARY xxhash
      HINT "install libxxhash-dev (Debian) or xxhash (conda-forge)")
    set(_found "")
    if(NOT DDPNODE_WITHOUT_ISAL)
      _ddpnode_use(isal PACKAGES unofficial-isal isa-l TARGETS unofficial::isal::isal isa-l::isa-l
        HEADER isa-l/igzip_lib.h LIBRARY isal)
    endif()
    if(_found)
      set(definitions DDPNODE_HAVE_ISAL)
    else()
      _ddpnode_use(zlib PACKAGES ZLIB TARGETS ZLIB::ZLIB HINT "install zlib1g-dev (Debian) or zlib (conda-forge)")
    endif()
  elseif(component STREQUAL "torch")
    if(NOT Torch_FOUND)
      set(${problem} "ddpnode::torch needs LibTorch, which was not found: add its folder to CMAKE_PREFIX_PATH, \
or install libtorch-dev (Debian) or libtorch (conda-forge)." PARENT_SCOPE)
      return()
    endif()
    set(libraries ${TORCH_LIBRARIES} ${Torch_LIBRARIES}) # the second is Conan's spelling
  elseif(component STREQUAL "nccl")
    _ddpnode_use(CUDA PACKAGES CUDAToolkit TARGETS CUDA::cudart HINT "load your site's CUDA module")
    _ddpnode_use(NCCL HEADER nccl.h LIBRARY nccl
      HINT "add its folder to CMAKE_PREFIX_PATH, or install nccl (conda-forge)")
  endif()

  add_library(ddpnode::${component}_dependencies INTERFACE IMPORTED GLOBAL)
  set_target_properties(ddpnode::${component}_dependencies PROPERTIES
    INTERFACE_LINK_LIBRARIES "${libraries}"
    INTERFACE_INCLUDE_DIRECTORIES "${includes}"
    INTERFACE_COMPILE_DEFINITIONS "${definitions}")
endfunction()
