cmake_minimum_required(VERSION 3.25)
project(fetched CXX)

include(FetchContent)
FetchContent_Declare(ddpnode GIT_REPOSITORY ${DDPNODE_URL} GIT_TAG ${DDPNODE_COMMIT})
FetchContent_MakeAvailable(ddpnode)

add_executable(stage stage.cpp)
target_link_libraries(stage PRIVATE ddpnode::staging)
