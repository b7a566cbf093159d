set(MPI_CXX_SKIP_MPICXX ON)
tenslet_require(MPI libopenmpi-dev 3 COMPONENTS CXX)
if(NOT MPIEXEC_EXECUTABLE)
  message(FATAL_ERROR "The tests of tenslet::mpi need mpiexec. On Debian or Ubuntu, install openmpi-bin.")
endif()

add_executable(test_dist communicator_test.cpp)
target_link_libraries(test_dist PRIVATE tenslet_internals GTest::gtest_main)
add_executable(failing_job failing_job.cpp)
target_link_libraries(failing_job PRIVATE MPI::MPI_CXX)
foreach(program IN ITEMS test_dist failing_job)
  target_include_directories(${program} PRIVATE "${PROJECT_SOURCE_DIR}/tests")
  target_link_libraries(${program} PRIVATE tenslet::mpi)
  target_compile_options(${program} PRIVATE -O1)
  tenslet_set_warnings(${program})
endforeach()

function(tenslet_add_mpi_test name ranks)
  add_test(NAME dist.${name} COMMAND ${ARGN})
  # Open MPI's launchers race to make one folder for their sessions, so each test has its own.
  set(sessions "${CMAKE_CURRENT_BINARY_DIR}/${name}.sessions")
  file(MAKE_DIRECTORY "${sessions}")
  set_tests_properties(dist.${name} PROPERTIES TIMEOUT 120 ENVIRONMENT
                       "${tenslet_local_mpi};OMPI_MCA_orte_tmpdir_base=${sessions};EXPECTED_RANKS=${ranks}")
endfunction()

tenslet_add_mpi_test(no_launcher 1 test_dist --gtest_brief=1 --gtest_filter=-SeveralRanks.*)
foreach(ranks IN ITEMS 2 3)
  tenslet_add_mpi_test(${ranks}_ranks ${ranks} "${MPIEXEC_EXECUTABLE}" -n ${ranks} $<TARGET_FILE:test_dist> --gtest_brief=1)
endforeach()
tenslet_add_mpi_test(own_mpi 2 "${MPIEXEC_EXECUTABLE}" -n 2 $<TARGET_FILE:failing_job> own_mpi)
foreach(failure IN ITEMS kill throw return die_saving)
  tenslet_add_mpi_test(${failure} 2 "${CMAKE_COMMAND}" "-DMPIEXEC=${MPIEXEC_EXECUTABLE}" "-DFAILURE=${failure}"
                       -DPROGRAM=$<TARGET_FILE:failing_job> "-DFOLDER=${CMAKE_CURRENT_BINARY_DIR}/${failure}"
                       -P "${CMAKE_CURRENT_SOURCE_DIR}/failing_job.cmake")
endforeach()
