tenslet_require(GTest libgtest-dev)

# One program for each folder, which mirrors one of src/.
foreach(folder IN ITEMS base layout core ops cpu autograd io nn optim)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  if(NOT sources)
    continue()
  endif()
  add_executable(test_${folder} ${sources})
  target_include_directories(test_${folder} PRIVATE "${CMAKE_CURRENT_SOURCE_DIR}")
  target_link_libraries(test_${folder} PRIVATE tenslet::tenslet tenslet_internals GTest::gtest_main)
  # Tests gain nothing from -O3 but a slower build.
  target_compile_options(test_${folder} PRIVATE -O1)
  tenslet_set_warnings(test_${folder})
  add_test(NAME ${folder} COMMAND test_${folder} --gtest_brief=1)
  set_tests_properties(${folder} PROPERTIES ENVIRONMENT "ASAN_OPTIONS=allocator_may_return_null=1")
endforeach()

if(NOT TENSLET_SANITIZE)
  add_test(NAME package
           COMMAND "${CMAKE_COMMAND}" "-DSOURCE_DIR=${PROJECT_SOURCE_DIR}" "-DBUILD_DIR=${PROJECT_BINARY_DIR}"
                   "-DCOMPILER=${CMAKE_CXX_COMPILER}" "-DPREFIX_PATH=${CMAKE_PREFIX_PATH}"
                   -P "${CMAKE_CURRENT_SOURCE_DIR}/package/run.cmake")
endif()
