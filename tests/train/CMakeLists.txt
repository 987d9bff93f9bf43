ddpnode_add_test(trainer SOURCES trainer.cpp LINK ddpnode::torch RANKS 1 3)
ddpnode_add_program(checkpoint_scenarios SOURCES checkpoint_scenarios.cpp LINK ddpnode::torch)
target_compile_options(test_trainer PRIVATE -O0) # halves the time to build
target_compile_options(checkpoint_scenarios PRIVATE -O0)
