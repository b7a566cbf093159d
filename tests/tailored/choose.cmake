# Prints what a build that is tailored to ITEMS would keep.

cmake_minimum_required(VERSION 3.21)
include("${CMAKE_CURRENT_LIST_DIR}/../../cmake/TailorChoices.cmake")
tenslet_choose(${ITEMS})
foreach(name IN ITEMS operators ops dtypes paddle)
  message("${name};${tailored_${name}}")
endforeach()
