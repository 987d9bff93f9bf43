# Without optimisation these build in half the time. The precompiled header does not fit then.
set(CMAKE_DISABLE_PRECOMPILE_HEADERS ON)
add_compile_options(-O0)
ddpnode_add_test(trainer SOURCES trainer.cpp LINK ddpnode::torch RANKS 1 3)
ddpnode_add_program(checkpoint_scenarios SOURCES checkpoint_scenarios.cpp LINK ddpnode::torch)
