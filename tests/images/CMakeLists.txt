# These compile the bodies themselves, as the library of ddpnode::images would bring LibTorch along.
add_library(image_parts INTERFACE)
target_include_directories(image_parts INTERFACE ${PROJECT_SOURCE_DIR}/include)
target_compile_features(image_parts INTERFACE cxx_std_20)
target_link_libraries(image_parts INTERFACE ddpnode::images_dependencies)

ddpnode_add_test(images SOURCES images.cpp LINK image_parts)

ddpnode_add_test_program(list_images SOURCES list_images.cpp LINK image_parts ddpnode::staging)
ddpnode_add_script_test(classes.sh)

# Optimised as the build is, so that the comparison sees the code that users run.
ddpnode_add_program(crop_images SOURCES crop_images.cpp LINK image_parts)
if(NOT no_python_torch)
  ddpnode_add_script_test(torchvision.sh)
endif()
