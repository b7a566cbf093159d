include(CMakePackageConfigHelpers)

set(tenslet_config_dir "${CMAKE_INSTALL_LIBDIR}/cmake/tenslet")

install(TARGETS ${tenslet_public_target} EXPORT tenslet-targets)
install(DIRECTORY include/tenslet TYPE INCLUDE)
install(FILES LICENSE TYPE DOC)
install(EXPORT tenslet-targets NAMESPACE tenslet:: DESTINATION "${tenslet_config_dir}")
if(TENSLET_WITH_MPI)
  # An export of its own, which only a project that asks for the component reads.
  install(TARGETS tenslet_mpi EXPORT tenslet-mpi-targets)
  install(EXPORT tenslet-mpi-targets NAMESPACE tenslet:: DESTINATION "${tenslet_config_dir}")
endif()

get_target_property(tenslet_library_type ${tenslet_public_target} TYPE)
configure_package_config_file(cmake/tenslet-config.cmake.in tenslet-config.cmake
                              INSTALL_DESTINATION "${tenslet_config_dir}")
# Programs keep working with every later release, whatever its number.
write_basic_package_version_file(tenslet-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES "${PROJECT_BINARY_DIR}/tenslet-config.cmake" "${PROJECT_BINARY_DIR}/tenslet-config-version.cmake"
        DESTINATION "${tenslet_config_dir}")

# Its paths are relative, so that the installed tree can be moved.
file(RELATIVE_PATH tenslet_pc_to_prefix "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig" "${CMAKE_INSTALL_PREFIX}")
file(RELATIVE_PATH tenslet_pc_includedir "${CMAKE_INSTALL_PREFIX}" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
if(NOT BUILD_SHARED_LIBS)
  set(tenslet_pc_libraries " -lhwy -lz -pthread")
endif()
configure_file(cmake/tenslet.pc.in tenslet.pc @ONLY)
install(FILES "${PROJECT_BINARY_DIR}/tenslet.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
