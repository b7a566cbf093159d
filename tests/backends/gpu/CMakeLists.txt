# A program of its own, since the simulated device of the other tests takes OpenCL's place.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(test_gpu ${sources})
tenslet_set_test_options(test_gpu)
target_link_libraries(test_gpu PRIVATE op_rows)

if(NOT TENSLET_SANITIZE AND NOT CMAKE_CROSSCOMPILING)
  add_test(NAME gpu COMMAND test_gpu --gtest_brief=1)
  # PoCL would compile each kernel a second time, for its size of group.
  set_tests_properties(gpu PROPERTIES ENVIRONMENT POCL_WORK_GROUP_SPECIALIZATION=0)
endif()
