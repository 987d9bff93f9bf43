# Finds what a component needs, under whatever name the system, conda-forge, vcpkg or Conan gives it.
# Used by the build and by the installed package alike.
#
#   ddpnode_find_dependencies(<core|local|remote|staging|torch|images|nccl> <problem>)
#
# defines the target ddpnode::<component>_dependencies, or sets <problem> to a sentence on what is missing.
# Call it outside any function: a CUDA LibTorch enables the CUDA language, which CMake allows only there.

# The components, what each includes (always earlier ones), and the option that a build needs to have it.
set(_ddpnode_components core local remote staging torch images nccl)
set(_ddpnode_remote_includes local)
set(_ddpnode_staging_includes core local)
set(_ddpnode_torch_includes staging)
set(_ddpnode_images_includes torch)
set(_ddpnode_nccl_includes torch)
set(_ddpnode_core_option DDPNODE_WITH_MPI)
set(_ddpnode_remote_option DDPNODE_WITH_REMOTE)
set(_ddpnode_torch_option DDPNODE_WITH_TORCH)
set(_ddpnode_images_option DDPNODE_WITH_IMAGES)
set(_ddpnode_nccl_option DDPNODE_WITH_NCCL)

# Adds to a list of components all that they include, and puts it in the order above.
function(ddpnode_add_included list)
  set(named ${${list}})
  set(latest_first ${_ddpnode_components})
  list(REVERSE latest_first)
  set(all "")
  foreach(component IN LISTS latest_first)
    if(component IN_LIST named)
      list(PREPEND all ${component})
      list(APPEND named ${_ddpnode_${component}_includes})
    endif()
  endforeach()
  set(${list} "${all}" PARENT_SCOPE)
endfunction()

# Who asks for staging need not know that its codecs come with ddpnode::local.
macro(ddpnode_reword_for list problem)
  if("staging" IN_LIST ${list})
    string(REPLACE "ddpnode::local" "ddpnode::staging" ${problem} "${${problem}}")
  endif()
endmacro()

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
  cmake_parse_arguments(_use "" "HEADER;HINT;VERSION" "LIBRARY;PACKAGES;TARGETS" ${ARGN})
  set(_found "")
  _ddpnode_first_target(${_use_TARGETS})
  foreach(_package IN LISTS _use_PACKAGES)
    if(NOT _found)
      find_package(${_package} ${_use_VERSION} QUIET GLOBAL)
      _ddpnode_first_target(${_use_TARGETS})
    endif()
  endforeach()
  if(NOT _found AND _use_LIBRARY)
    find_path(DDPNODE_${name}_INCLUDE_DIR ${_use_HEADER})
    find_library(DDPNODE_${name}_LIBRARY NAMES ${_use_LIBRARY} NAMES_PER_DIR)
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

function(_ddpnode_compiles result target code)
  set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
  set(CMAKE_TRY_COMPILE_CONFIGURATION ${CMAKE_BUILD_TYPE}) # Conan's targets are empty in any other
  try_compile(compiles SOURCE_FROM_VAR probe.cpp code LINK_LIBRARIES ${target} CXX_STANDARD 20 NO_CACHE)
  set(${result} ${compiles} PARENT_SCOPE)
endfunction()

# A process loads one libnccl.so.2, and with an older one than its own LibTorch has undefined symbols. So the one that
# came with LibTorch is taken first: pip puts it in nvidia/nccl, without the name libnccl.so, and conda in the same lib.
function(_ddpnode_prefer_nccl_of_torch)
  if(NOT TARGET torch)
    return()
  endif()
  get_target_property(file torch LOCATION)
  if(NOT file)
    return()
  endif()
  cmake_path(GET file PARENT_PATH folder)
  cmake_path(SET of_pip NORMALIZE "${folder}/../../nvidia/nccl")
  file(REAL_PATH "${file}" file)
  cmake_path(GET file PARENT_PATH folder)
  find_library(DDPNODE_NCCL_LIBRARY NAMES libnccl.so.2 nccl NAMES_PER_DIR
    PATHS "${of_pip}/lib" "${folder}" NO_DEFAULT_PATH)
  if(DDPNODE_NCCL_LIBRARY)
    cmake_path(GET DDPNODE_NCCL_LIBRARY PARENT_PATH folder)
    cmake_path(SET headers NORMALIZE "${folder}/../include")
    find_path(DDPNODE_NCCL_INCLUDE_DIR nccl.h PATHS "${headers}" NO_DEFAULT_PATH)
  endif()
endfunction()

function(_ddpnode_collect_dependencies component problem)
  set(${problem} "" PARENT_SCOPE)
  if(TARGET ddpnode::${component}_dependencies)
    return()
  endif()
  set(libraries "")
  set(includes "")
  set(definitions "")
  set(version "")

  if(component STREQUAL "core")
    _ddpnode_use(MPI PACKAGES MPI TARGETS MPI::MPI_CXX MPI::MPI_C
      HINT "load your site's MPI module, or install libopenmpi-dev (Debian) or openmpi (conda-forge)")
  elseif(component STREQUAL "local")
    _ddpnode_use(zstd PACKAGES zstd TARGETS zstd::libzstd zstd::libzstd_shared zstd::libzstd_static
      HEADER zstd.h LIBRARY zstd HINT "install libzstd-dev (Debian) or zstd (conda-forge)")
    _ddpnode_use(libarchive PACKAGES LibArchive TARGETS LibArchive::LibArchive
      HINT "install libarchive-dev (Debian) or libarchive (conda-forge)")
    _ddpnode_use(xxHash PACKAGES xxHash TARGETS xxHash::xxhash HEADER xxhash.h LIBRARY xxhash
      HINT "install libxxhash-dev (Debian) or xxhash (conda-forge)")
    set(_found "")
    set(isal isal PACKAGES unofficial-isal isa-l TARGETS unofficial::isal::isal isa-l::isa-l
      HEADER isa-l/igzip_lib.h LIBRARY isal)
    # An installed library has made its choice of gzip decoder.
    if("${_ddpnode_local_built_with}" STREQUAL "ISA-L")
      _ddpnode_use(${isal} HINT "it was precompiled with ISA-L, so install libisal-dev (Debian) or isa-l (conda-forge)")
    elseif(NOT _ddpnode_local_built_with AND NOT DDPNODE_WITHOUT_ISAL)
      _ddpnode_use(${isal})
    endif()
    if(_found)
      set(definitions DDPNODE_HAVE_ISAL)
    else()
      _ddpnode_use(zlib PACKAGES ZLIB TARGETS ZLIB::ZLIB HINT "install zlib1g-dev (Debian) or zlib (conda-forge)")
    endif()
  elseif(component STREQUAL "remote")
    _ddpnode_use(libcurl PACKAGES CURL VERSION 7.88 TARGETS CURL::libcurl
      HINT "install version 7.88 or later, as libcurl4-openssl-dev (Debian) or libcurl (conda-forge)")
  elseif(component STREQUAL "torch")
    if(NOT Torch_FOUND)
      set(${problem} "ddpnode::torch needs LibTorch, which was not found: add its folder to CMAKE_PREFIX_PATH, \
or install libtorch-dev (Debian) or libtorch (conda-forge)." PARENT_SCOPE)
      return()
    endif()
    set(libraries ${TORCH_LIBRARIES} ${Torch_LIBRARIES}) # the second is Conan's spelling
    set(version ${Torch_VERSION})
  elseif(component STREQUAL "images")
    set(hint "install libjpeg62-turbo-dev (Debian) or libjpeg-turbo (conda-forge)")
    _ddpnode_use(libjpeg-turbo PACKAGES JPEG libjpeg-turbo
      TARGETS JPEG::JPEG libjpeg-turbo::jpeg libjpeg-turbo::jpeg-static HINT "${hint}")
    _ddpnode_compiles(can_crop ${_found} "#include <cstdio>\n#include <jpeglib.h>\nauto* crop = jpeg_crop_scanline;\n")
    if(NOT can_crop)
      set(${problem} "ddpnode::images needs libjpeg-turbo, but the libjpeg that was found is another: ${hint}."
        PARENT_SCOPE)
      return()
    endif()
    _ddpnode_use(libpng PACKAGES PNG VERSION 1.6 TARGETS PNG::PNG
      HINT "install libpng-dev (Debian) or libpng (conda-forge)")
  elseif(component STREQUAL "nccl")
    _ddpnode_use(CUDA PACKAGES CUDAToolkit TARGETS CUDA::cudart HINT "load your site's CUDA module")
    _ddpnode_prefer_nccl_of_torch()
    _ddpnode_use(NCCL HEADER nccl.h LIBRARY nccl libnccl.so.2
      HINT "add its folder to CMAKE_PREFIX_PATH, or install nccl (conda-forge)")
  endif()
  if(component MATCHES "^(core|local)$")
    _ddpnode_use(threads PACKAGES Threads TARGETS Threads::Threads HINT "use a compiler with POSIX threads")
    list(APPEND libraries ${CMAKE_DL_LIBS} rt) # shm_open, before glibc 2.34
    _ddpnode_use(nlohmann_json PACKAGES nlohmann_json TARGETS nlohmann_json::nlohmann_json
      HINT "install nlohmann-json3-dev (Debian) or nlohmann_json (conda-forge)")
  endif()

  add_library(ddpnode::${component}_dependencies INTERFACE IMPORTED GLOBAL)
  set_target_properties(ddpnode::${component}_dependencies PROPERTIES
    INTERFACE_LINK_LIBRARIES "${libraries}"
    INTERFACE_INCLUDE_DIRECTORIES "${includes}"
    INTERFACE_COMPILE_DEFINITIONS "${definitions}"
    _ddpnode_version "${version}")
endfunction()

# Names those of a component's dependencies, once found, that a precompiled library and its user must agree on.
function(ddpnode_describe_dependencies component description)
  set(text "")
  if(component STREQUAL "core")
    # Open MPI's handles are pointers, and those of MPICH and its descendants are integers.
    _ddpnode_compiles(is_open_mpi ddpnode::core_dependencies "#include <mpi.h>\nstatic_assert(OPEN_MPI);\n")
    set(text "an MPI of the MPICH family")
    if(is_open_mpi)
      set(text "Open MPI")
    endif()
  elseif(component STREQUAL "local")
    get_target_property(definitions ddpnode::local_dependencies INTERFACE_COMPILE_DEFINITIONS)
    set(text zlib)
    if("DDPNODE_HAVE_ISAL" IN_LIST definitions)
      set(text ISA-L)
    endif()
  elseif(component STREQUAL "torch")
    get_target_property(version ddpnode::torch_dependencies _ddpnode_version)
    set(text "LibTorch ${version}")
  elseif(component STREQUAL "images")
    # Debian's has the interface of libjpeg 6b and conda-forge's that of 8, and each refuses a caller of the other.
    _ddpnode_compiles(is_6b ddpnode::images_dependencies
      "#include <cstdio>\n#include <jpeglib.h>\nstatic_assert(JPEG_LIB_VERSION == 62);\n")
    set(text "libjpeg-turbo as libjpeg 7 or 8")
    if(is_6b)
      set(text "libjpeg-turbo as libjpeg 6b")
    endif()
  endif()
  set(${description} "${text}" PARENT_SCOPE)
endfunction()
