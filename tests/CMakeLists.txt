tenslet_require(GTest libgtest-dev)
tenslet_require(hwy libhwy-dev)

function(tenslet_set_test_options target)
  target_include_directories(${target} PRIVATE "${PROJECT_SOURCE_DIR}/tests")
  target_link_libraries(${target} PRIVATE tenslet tenslet_internals GTest::gtest_main)
  # Tests gain nothing from -O3 but a slower build.
  target_compile_options(${target} PRIVATE -O1)
  tenslet_set_warnings(${target})
endfunction()

file(GLOB row_sources CONFIGURE_DEPENDS ops/op_table.cpp ops/*_rows.cpp)
add_library(op_rows OBJECT ${row_sources})
tenslet_set_test_options(op_rows)

# One program for each folder. All but the last mirror one of src/.
foreach(folder IN ITEMS base layout core ops backends autograd io nn optim compile onnx model stress)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  list(REMOVE_ITEM sources ${row_sources})
  list(FILTER sources EXCLUDE REGEX "/tests/backends/gpu/")
  add_executable(test_${folder} ${sources})
  tenslet_set_test_options(test_${folder})
  add_test(NAME ${folder} COMMAND test_${folder} --gtest_brief=1)
  set_tests_properties(${folder} PROPERTIES ENVIRONMENT "ASAN_OPTIONS=allocator_may_return_null=1")
endforeach()
target_link_libraries(test_ops PRIVATE op_rows)

add_subdirectory(backends/gpu)
add_subdirectory(fuzz)

# Keeps Open MPI on this machine, with more ranks than cores if need be, and lets it run as root in a container.
set(tenslet_local_mpi
    OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1
    PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe OMPI_MCA_hwloc_base_binding_policy=none
    OMPI_MCA_mpi_yield_when_idle=1 OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader OMPI_MCA_osc=sm
    OMPI_MCA_btl_vader_single_copy_mechanism=none OMPI_MCA_plm=isolated OMPI_MCA_oob_tcp_if_include=lo
    OMPI_MCA_ess_singleton_isolated=1 OMPI_MCA_odls_base_sigkill_timeout=0)

if(NOT TENSLET_SANITIZE)
  # A program of its own, since it replaces the allocator.
  add_executable(test_allocations allocations/heap.cpp allocations/failure_test.cpp allocations/reuse_test.cpp)
  tenslet_set_test_options(test_allocations)
  target_link_options(test_allocations PRIVATE LINKER:--wrap=malloc)
  add_test(NAME allocations COMMAND test_allocations --gtest_brief=1)

  if(TENSLET_WITH_MPI)
    add_subdirectory(distributed)
  endif()
endif()

if(NOT TENSLET_SANITIZE AND NOT CMAKE_CROSSCOMPILING)
  add_test(NAME package
           COMMAND "${CMAKE_COMMAND}" "-DSOURCE_DIR=${PROJECT_SOURCE_DIR}" "-DBUILD_DIR=${PROJECT_BINARY_DIR}"
                   "-DCOMPILER=${CMAKE_CXX_COMPILER}" "-DPREFIX_PATH=${CMAKE_PREFIX_PATH}"
                   "-DLIBDIR=${CMAKE_INSTALL_LIBDIR}" -DARCHIVE=$<TARGET_FILE:tenslet> -DHIGHWAY=$<TARGET_FILE:hwy::hwy>
                   "-DWITH_MPI=${TENSLET_WITH_MPI}" -P "${CMAKE_CURRENT_SOURCE_DIR}/package/run.cmake")
  set_tests_properties(package PROPERTIES ENVIRONMENT "${tenslet_local_mpi}")
endif()
