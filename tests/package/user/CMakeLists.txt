# A user's project, on an installed Tenslet or, given TENSLET_SOURCE, on its source.
cmake_minimum_required(VERSION 3.21)
project(user LANGUAGES CXX)

if(TENSLET_SOURCE)
  add_subdirectory("${TENSLET_SOURCE}" tenslet)
else()
  find_package(tenslet REQUIRED)
endif()
add_executable(user user.cpp)
target_link_libraries(user PRIVATE tenslet::tenslet)
