tenslet_require(ZLIB zlib1g-dev)
tenslet_require(CLI11 libcli11-dev)
tenslet_require(Eigen3 libeigen3-dev 3.4 NO_MODULE)

function(tenslet_add_example name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE tenslet::tenslet)
  tenslet_set_warnings(${name})
endfunction()

tenslet_add_example(train_mlp train_mlp.cpp fashion_mnist.cpp)
target_link_libraries(train_mlp PRIVATE ZLIB::ZLIB CLI11::CLI11)

# Each of these checks its own results.
foreach(name IN ITEMS custom_op override_kernel share_with_eigen)
  tenslet_add_example(${name} ${name}.cpp)
  add_test(NAME example.${name} COMMAND ${name})
endforeach()
target_link_libraries(share_with_eigen PRIVATE Eigen3::Eigen)
