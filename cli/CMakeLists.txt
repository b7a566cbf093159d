tenslet_require(CLI11 libcli11-dev)
add_subdirectory(codecs)

# All but main() and the codecs, since the Python package holds the command too.
file(GLOB sources CONFIGURE_DEPENDS *.cpp media/*.cpp)
list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
add_library(tenslet_cli STATIC ${sources})
tenslet_set_warnings(tenslet_cli)
set_target_properties(tenslet_cli PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_include_directories(tenslet_cli PRIVATE .)
target_link_libraries(tenslet_cli PRIVATE tenslet tenslet_internals CLI11::CLI11)
# The time goes on the library, so the command is built for size.
target_compile_options(tenslet_cli PRIVATE -Os)

if(TENSLET_BUILD_COMMAND AND NOT SKBUILD)
  add_executable(tenslet_command main.cpp)
  tenslet_set_warnings(tenslet_command)
  target_link_libraries(tenslet_command PRIVATE tenslet_cli tenslet_codecs)
  set_target_properties(tenslet_command PROPERTIES OUTPUT_NAME tenslet)
  install(TARGETS tenslet_command)
endif()
