tenslet_require(Python python3-dev 3.10 COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_package(nanobind CONFIG QUIET)
if(NOT nanobind_FOUND)
  message(FATAL_ERROR "The Python package needs nanobind: ${Python_EXECUTABLE} -m pip install nanobind")
endif()

# Debian 12's dlpack.h is older than the versioned capsules of DLPack 1.0. DLPack's authors publish the header for pip
# inside apache-tvm-ffi, of which nothing else is used.
execute_process(COMMAND "${Python_EXECUTABLE}" -c "import importlib.util as u; print(u.find_spec('tvm_ffi').origin)"
                OUTPUT_VARIABLE tvm_ffi_file OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
get_filename_component(tvm_ffi_dir "${tvm_ffi_file}" DIRECTORY)
find_path(TENSLET_DLPACK_DIR dlpack/dlpack.h HINTS "${tvm_ffi_dir}/include")
if(NOT TENSLET_DLPACK_DIR)
  message(FATAL_ERROR "The Python package needs dlpack.h 1.0 or later: ${Python_EXECUTABLE} -m pip install apache-tvm-ffi")
endif()

# The package is assembled in the build tree, so that PYTHONPATH=<build>/python imports it without an install.
set(package_dir "${CMAKE_CURRENT_BINARY_DIR}/tenslet")
file(GLOB_RECURSE package_files CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" tenslet/*.py tenslet/py.typed)
foreach(file IN LISTS package_files)
  configure_file("${file}" "${file}" COPYONLY)
endforeach()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
list(FILTER sources EXCLUDE REGEX "/codecs_module\\.cpp$")
# In a domain of its own, nanobind shares no types with other packages, so _signatures.py changes only ours.
nanobind_add_module(_core NB_DOMAIN tenslet STABLE_ABI NB_STATIC NOMINSIZE NOSTRIP NB_SUPPRESS_WARNINGS ${sources})
tenslet_set_warnings(_core)
target_include_directories(_core PRIVATE src)
target_link_libraries(_core PRIVATE tenslet_cli tenslet tenslet_internals)
set_source_files_properties(src/dlpack.cpp PROPERTIES INCLUDE_DIRECTORIES "${TENSLET_DLPACK_DIR}")
set_source_files_properties(src/command.cpp PROPERTIES INCLUDE_DIRECTORIES "${PROJECT_SOURCE_DIR}/cli")

nanobind_add_module(_codecs NB_DOMAIN tenslet STABLE_ABI NB_STATIC NB_SUPPRESS_WARNINGS src/codecs_module.cpp)
tenslet_set_warnings(_codecs)
target_link_libraries(_codecs PRIVATE tenslet_codecs)
add_dependencies(_core _codecs)

set_target_properties(_core _codecs PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${package_dir}")
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  # With its symbols hidden, the library's calls to itself do not go through the dynamic linker's tables.
  target_link_options(_core PRIVATE LINKER:--exclude-libs,ALL)
  target_link_options(_codecs PRIVATE LINKER:--exclude-libs,ALL)
  # src/daemon_threads.cpp says why.
  target_link_options(_core PRIVATE LINKER:--wrap=__gxx_personality_v0)
endif()

nanobind_add_stub(tenslet_stub MODULE tenslet._core OUTPUT "${package_dir}/_core.pyi" INCLUDE_PRIVATE
                  PYTHON_PATH "${CMAKE_CURRENT_BINARY_DIR}" PATTERN_FILE "${CMAKE_CURRENT_SOURCE_DIR}/stub_patterns.txt"
                  DEPENDS _core "${CMAKE_CURRENT_SOURCE_DIR}/stub_patterns.txt")

if(SKBUILD)
  install(TARGETS _core _codecs LIBRARY DESTINATION tenslet)
  install(FILES "${package_dir}/_core.pyi" DESTINATION tenslet)
endif()
