# A user's project: it knows Tenslet only through find_package.
cmake_minimum_required(VERSION 3.21)
project(user LANGUAGES CXX)
enable_testing()

find_package(tenslet REQUIRED)

file(GLOB programs "${PROGRAMS}/*.cpp")
foreach(program IN LISTS programs)
  cmake_path(GET program STEM name)
  add_executable(${name} "${program}")
  target_link_libraries(${name} PRIVATE tenslet::tenslet)
  add_test(NAME ${name} COMMAND ${name})
endforeach()
