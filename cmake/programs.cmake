# How the project's own programs are built. None of this reaches users of the library.

option(DDPNODE_WARNINGS_AS_ERRORS "Fail on warnings in the project's own programs" OFF)

# ddpnode_add_program(<target> SOURCES <file>... LINK <target>...)
function(ddpnode_add_program target)
  cmake_parse_arguments(PARSE_ARGV 1 program "" "" "SOURCES;LINK")
  add_executable(${target} ${program_SOURCES})
  target_link_libraries(${target} PRIVATE ${program_LINK})
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wpedantic $<$<BOOL:${DDPNODE_WARNINGS_AS_ERRORS}>:-Werror>)
  set_target_properties(${target} PROPERTIES CXX_EXTENSIONS OFF CXX_SCAN_FOR_MODULES OFF)
endfunction()
