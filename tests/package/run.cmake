# Installs the library, and then builds and runs the C++ programs of the docs against the installed package.

set(work "${BUILD_DIR}/tests/package")
file(REMOVE_RECURSE "${work}")
execute_process(COMMAND "${CMAKE_COMMAND}" --install "${BUILD_DIR}" --prefix "${work}/prefix" OUTPUT_QUIET
                COMMAND_ERROR_IS_FATAL ANY)

execute_process(COMMAND "${work}/prefix/bin/tenslet" kernels add OUTPUT_QUIET COMMAND_ERROR_IS_FATAL ANY)

# A block that has no main() of its own becomes the body of one.
file(GLOB pages "${SOURCE_DIR}/README.md" "${SOURCE_DIR}/docs/*.md")
set(count 0)
foreach(page IN LISTS pages)
  file(READ "${page}" text)
  cmake_path(GET page STEM name)
  while(text MATCHES "```cpp\n([^`]*)```(.*)")
    set(code "${CMAKE_MATCH_1}")
    set(text "${CMAKE_MATCH_2}")
    if(NOT code MATCHES "int main")
      set(code "#include <tenslet/tenslet.h>\n#include <iostream>\nnamespace tl = tenslet;\nint main() {\n${code}}\n")
    endif()
    math(EXPR count "${count} + 1")
    file(WRITE "${work}/programs/${name}_${count}.cpp" "${code}")
  endwhile()
endforeach()
if(count EQUAL 0)
  message(FATAL_ERROR "The docs have no C++ to test.")
endif()

execute_process(COMMAND "${CMAKE_COMMAND}" -S "${CMAKE_CURRENT_LIST_DIR}" -B "${work}/build"
                        "-DCMAKE_PREFIX_PATH=${work}/prefix;${PREFIX_PATH}" "-DCMAKE_CXX_COMPILER=${COMPILER}"
                        "-DPROGRAMS=${work}/programs" "-DWITH_MPI=${WITH_MPI}" COMMAND_ERROR_IS_FATAL ANY)
execute_process(COMMAND "${CMAKE_COMMAND}" --build "${work}/build" --parallel 2 COMMAND_ERROR_IS_FATAL ANY)
execute_process(COMMAND "${CMAKE_CTEST_COMMAND}" --test-dir "${work}/build" --output-on-failure --no-tests=error
                COMMAND_ERROR_IS_FATAL ANY)

set(ENV{PKG_CONFIG_PATH} "${work}/prefix/${LIBDIR}/pkgconfig")
execute_process(COMMAND pkg-config --cflags --libs tenslet OUTPUT_VARIABLE flags COMMAND_ERROR_IS_FATAL ANY)
separate_arguments(flags UNIX_COMMAND "${flags}")
set(compile "${COMPILER}" -std=c++20 "${work}/programs/README_1.cpp")
execute_process(COMMAND ${compile} ${flags} "-Wl,-rpath,${work}/prefix/${LIBDIR}" -o "${work}/by_pkg_config"
                COMMAND_ERROR_IS_FATAL ANY)
execute_process(COMMAND "${work}/by_pkg_config" OUTPUT_QUIET COMMAND_ERROR_IS_FATAL ANY)

# The README's program uses neither linear algebra nor Fourier transforms, and must not take them from a static library.
execute_process(COMMAND ${compile} "-I${work}/prefix/include" "${ARCHIVE}" "${HIGHWAY}" -lz -pthread -o "${work}/static"
                COMMAND_ERROR_IS_FATAL ANY)
file(STRINGS "${work}/static" used REGEX "sliding_window" LIMIT_COUNT 1)
file(STRINGS "${work}/static" unused REGEX "Eigen|cholesky|irfft" LIMIT_COUNT 3)
if(NOT used OR unused)
  message(FATAL_ERROR "Expected the README's program to hold the core alone, but it has: ${unused}")
endif()
