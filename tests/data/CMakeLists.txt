ddpnode_add_test(ordered_pool SOURCES ordered_pool.cpp LINK ddpnode::local)

# batch_cases.hpp and loader_cases.hpp are part of test_training: see ../reducer.
if(TARGET train_resnet)
  ddpnode_add_script_test(resnet.sh)
endif()
