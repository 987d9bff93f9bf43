cmake_minimum_required(VERSION 3.25)
project(from_vcpkg CXX)

find_package(ddpnode 0.1 CONFIG REQUIRED COMPONENTS staging)
add_executable(stage stage.cpp)
target_link_libraries(stage PRIVATE ddpnode::staging)
