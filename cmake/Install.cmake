include(CMakePackageConfigHelpers)

set(tenslet_config_dir "${CMAKE_INSTALL_LIBDIR}/cmake/tenslet")

install(TARGETS tenslet EXPORT tenslet-targets)
install(DIRECTORY include/tenslet TYPE INCLUDE)
install(FILES LICENSE TYPE DOC)
install(EXPORT tenslet-targets NAMESPACE tenslet:: DESTINATION "${tenslet_config_dir}")
if(TENSLET_WITH_MPI)
  # An export of its own, which only a project that asks for the component reads.
  install(TARGETS tenslet_mpi EXPORT tenslet-mpi-targets)
  install(EXPORT tenslet-mpi-targets NAMESPACE tenslet:: DESTINATION "${tenslet_config_dir}")
endif()

get_target_property(tenslet_library_type tenslet TYPE)
configure_package_config_file(cmake/tenslet-config.cmake.in tenslet-config.cmake
                              INSTALL_DESTINATION "${tenslet_config_dir}")
# Programs keep working with every later release, whatever its number.
write_basic_package_version_file(tenslet-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES "${PROJECT_BINARY_DIR}/tenslet-config.cmake" "${PROJECT_BINARY_DIR}/tenslet-config-version.cmake"
        DESTINATION "${tenslet_config_dir}")
