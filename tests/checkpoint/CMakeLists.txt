# All that checkpoints do without LibTorch or MPI, in one program that the sanitizers run.
ddpnode_add_test(checkpoint_files SOURCES files.cpp faults.cpp ../transport/bulk_copy.cpp
  LINK ddpnode::local nlohmann_json::nlohmann_json)
target_compile_definitions(test_checkpoint_files PRIVATE VERSION_1="${PROJECT_SOURCE_DIR}/tests/state/version_1")

ddpnode_add_test_program(saving_rank SOURCES saving_rank.cpp LINK ddpnode::staging nlohmann_json::nlohmann_json)
ddpnode_add_script_test(crashes.sh)
set_tests_properties(checkpoint.crashes PROPERTIES TIMEOUT 1500) # for the 200 rounds of .ci/full

if(TARGET ddpnode::torch)
  foreach(script stalls damage leftovers)
    ddpnode_add_script_test(${script}.sh)
  endforeach()
  ddpnode_add_script_test(kills.sh SLOW)
endif()
