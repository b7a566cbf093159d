# Compiler settings that all of Tenslet's own targets share, and the lookup of dependencies.

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  find_program(TENSLET_CCACHE ccache)
  if(TENSLET_CCACHE)
    set(CMAKE_CXX_COMPILER_LAUNCHER "${TENSLET_CCACHE}")
  endif()
endif()

if(TENSLET_SANITIZE)
  add_compile_options(-fsanitize=${TENSLET_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${TENSLET_SANITIZE})
endif()

function(tenslet_set_warnings target)
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wpedantic -Wshadow -Wconversion
                         $<$<BOOL:${TENSLET_WARNINGS_AS_ERRORS}>:-Werror>)
  # Clang tells of each loop that it leaves unvectorised, of Highway's regions that hold no function, and of a
  # deprecated call inside libstdc++ 12.
  if(CMAKE_CXX_COMPILER_ID MATCHES "Clang")
    target_compile_options(${target} PRIVATE -Wno-pass-failed -Wno-pragma-clang-attribute -Wno-deprecated-declarations)
  endif()
endfunction()

# Finds a package, or stops with the name of the Debian package that has it.
macro(tenslet_require package debian_package)
  find_package(${package} ${ARGN} QUIET)
  if(NOT ${package}_FOUND)
    message(FATAL_ERROR "Tenslet needs ${package}. On Debian or Ubuntu, install ${debian_package}, or run `make deps`.")
  endif()
endmacro()
