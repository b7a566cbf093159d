# Makes `tenslet_shared` from the objects of the static library. src/CMakeLists.txt includes this.

# Of tenslet::detail, it exports what inline code in the public headers calls, and what tenslet::mpi does.
set(exported_details
    AdaptivePoolLayer BatchNormLayer ChannelNormLayer CompiledState ConvLayer ConvTransposeLayer FilterLayer
    InstanceNormLayer PoolLayer RecurrentCell RecurrentLayer check_element_type check_view_layout checked_offset
    checked_row_major_strides describe_item describe_pool fit_shape release retain span_data throw_wrong_attributes
    allocate_tensor check_writable dense_strides elements_of format_message)

# The linker cannot leave a namespace out of a pattern, so these mangled names spell "tenslet::, but not ::detail".
set(names "[!6]" "6[!d]" "6d[!e]")
# A Shape's operator<<.
list(APPEND names 6detaills)
foreach(name IN LISTS exported_details)
  string(LENGTH ${name} length)
  list(APPEND names 6detail${length}${name})
endforeach()
set(patterns "")
# Functions, members with qualifiers, and the tables of classes.
foreach(kind IN ITEMS "_ZN" "_ZN[KOR]" "_ZNK[OR]" "_ZT[ISV]N")
  foreach(name IN LISTS names)
    string(APPEND patterns "  ${kind}7tenslet${name}*;\n")
  endforeach()
endforeach()
set(script "${CMAKE_CURRENT_BINARY_DIR}/exports.map")
file(CONFIGURE OUTPUT "${script}" CONTENT "{\nglobal:\n${patterns}local:\n  *;\n};\n")

add_library(tenslet_shared SHARED $<TARGET_OBJECTS:tenslet>)
set_target_properties(tenslet_shared PROPERTIES OUTPUT_NAME tenslet EXPORT_NAME tenslet LINK_DEPENDS "${script}"
                      VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
tenslet_set_public_interface(tenslet_shared)
target_link_libraries(tenslet_shared PRIVATE hwy::hwy Threads::Threads ZLIB::ZLIB ${CMAKE_DL_LIBS})
target_link_options(tenslet_shared PRIVATE "LINKER:--version-script=${script}" LINKER:--gc-sections)
