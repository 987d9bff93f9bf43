add_compile_options(${DDPNODE_EXAMPLE_OPTIONS}) # see scripts/stack.sh

ddpnode_add_program(topology SOURCES topology.cpp LINK ddpnode::core)
ddpnode_add_program(save_results SOURCES save_results.cpp LINK ddpnode::staging)
ddpnode_add_program(stage_dataset SOURCES stage_dataset.cpp LINK ddpnode::staging)
if(TARGET ddpnode::torch)
  ddpnode_add_program(train_fashion SOURCES train_fashion.cpp LINK ddpnode::torch)
endif()

find_package(JPEG QUIET)
find_package(PNG QUIET)
if(NOT TARGET ddpnode::torch OR NOT JPEG_FOUND OR NOT PNG_FOUND)
  message(STATUS "Building without train_resnet, which needs LibTorch, libjpeg and libpng.")
elseif(TARGET ddpnode::nccl)
  ddpnode_add_program(train_resnet SOURCES train_resnet.cpp LINK ddpnode::nccl JPEG::JPEG PNG::PNG)
  target_compile_definitions(train_resnet PRIVATE WITH_NCCL)
else()
  ddpnode_add_program(train_resnet SOURCES train_resnet.cpp LINK ddpnode::torch JPEG::JPEG PNG::PNG)
endif()
