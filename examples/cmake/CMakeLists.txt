# From the project's root:
#
#   cargo build --release
#   cmake -S examples/cmake -B target/cmake -DFERROFLOW_ROOT=$PWD/target/release
#   cmake --build target/cmake && ctest --test-dir target/cmake && target/cmake/name_colours
cmake_minimum_required(VERSION 3.18)
project(name_colours C CXX)
include(Ferroflow.cmake)
enable_testing()

ferroflow_library(colours MODEL "${CMAKE_CURRENT_SOURCE_DIR}/../colours" CLASS example::Colours)

add_executable(name_colours name_colours.cc)
target_link_libraries(name_colours PRIVATE colours)
add_executable(name_colours_in_c name_colours.c)
target_link_libraries(name_colours_in_c PRIVATE colours)
