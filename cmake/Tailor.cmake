# Makes the target `tenslet` a tailored library; docs/tailored_builds.md describes it. src/CMakeLists.txt includes this.

if(BUILD_SHARED_LIBS OR TENSLET_BUILD_PYTHON OR TENSLET_BUILD_BENCHMARKS OR (PROJECT_IS_TOP_LEVEL AND BUILD_TESTING))
  message(FATAL_ERROR "TENSLET_TAILOR makes a static library for inference. Turn off BUILD_SHARED_LIBS, BUILD_TESTING, "
                      "TENSLET_BUILD_PYTHON and TENSLET_BUILD_BENCHMARKS.")
endif()

include("${CMAKE_CURRENT_LIST_DIR}/TailorChoices.cmake")
tenslet_choose(${TENSLET_TAILOR})
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${tenslet_needs_file}" ${tailored_files})

set(generated "${CMAKE_CURRENT_BINARY_DIR}/tailored")
list(JOIN tailored_operators " " operator_words)
list(JOIN tailored_ops " " op_words)
list(TRANSFORM tailored_dtypes REPLACE "^.+$" "(1U << static_cast<unsigned>(DType::\\0))" OUTPUT_VARIABLE dtype_bits)
list(JOIN dtype_bits " | " dtype_bits)
message(STATUS "Tenslet is tailored to: ${operator_words}")
file(CONFIGURE OUTPUT "${generated}/tailored_choices.h" @ONLY CONTENT [[
#pragma once

namespace tenslet::detail::tailored {
inline constexpr bool is_tailored = true;
inline constexpr bool keeps_paddle = @tailored_paddle@;
inline constexpr std::string_view operators = "@operator_words@ ";
inline constexpr std::string_view ops = "@op_words@ ";
inline constexpr std::uint32_t dtypes = @dtype_bits@;
}  // namespace tenslet::detail::tailored
]])

# A family's file is compiled inside one that gives only the kept rows of its table, or not at all.
get_target_property(sources tenslet SOURCES)
file(STRINGS onnx/operators/family_list.h families REGEX "^TENSLET_OPERATOR_FAMILY")
list(TRANSFORM families REPLACE ".*\\((.*)\\)" "\\1")
set(empty_tables "")
foreach(family IN LISTS families)
  list(FILTER sources EXCLUDE REGEX "/onnx/operators/${family}\\.cpp$")
  if(NOT family IN_LIST tailored_families)
    string(APPEND empty_tables "OperatorTable kept_${family}_operators() { return {}; }\n")
    continue()
  endif()
  file(CONFIGURE OUTPUT "${generated}/${family}.cpp" @ONLY CONTENT [[
#include "onnx/operators/kept_operators.h"
#include "onnx/operators/@family@.cpp"

namespace tenslet::detail::onnx {
OperatorTable kept_@family@_operators() { return kept_operators<operators>; }
}
]])
  list(APPEND sources "${generated}/${family}.cpp")
endforeach()
file(CONFIGURE OUTPUT "${generated}/left_out_families.cpp" @ONLY CONTENT [[
#include "onnx/operators/operator.h"

namespace tenslet::detail::onnx {
@empty_tables@}
]])
list(APPEND sources "${generated}/left_out_families.cpp")

# Code that only prepares work for the kernels is half the size when it is compiled for that.
set(preparing ${sources})
list(FILTER preparing INCLUDE REGEX
     "/src/((tailored|compile|io|model|onnx/[a-z]+|ops|backends/families|backends/cpu/(passes|registration|reference))/.*|base/fail|core/(device|transfer)|backends/cpu/index/gather)\\.cpp$")
list(FILTER preparing EXCLUDE REGEX "/compile/plan\\.cpp$")
set_property(SOURCE ${preparing} APPEND PROPERTY COMPILE_OPTIONS -Os)
# The kernels' inner loops are unrolled by hand, so the rest of -O3 mostly copies their edges. The
# families that few small models have stay as they are.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  set(working ${sources})
  list(REMOVE_ITEM working ${preparing})
  list(FILTER working EXCLUDE REGEX "/cpu/(fft|linalg|sort|optim|attention|products/int8)/")
  set_property(SOURCE ${working} APPEND PROPERTY COMPILE_OPTIONS -O2 -fvect-cost-model=dynamic -falign-jumps=1)
endif()

# Only the files that ask see the choices, so a compiler cache has the others from any earlier build.
foreach(source IN LISTS sources)
  file(STRINGS "${source}" asks REGEX "^#include \"(base/tailoring|onnx/operators/kept_operators)\\.h\"")
  if(source MATCHES "/cpu/elementwise/[a-z]+_rows\\.cpp$")
    set_property(SOURCE "${source}" APPEND PROPERTY COMPILE_OPTIONS -include backends/cpu/elementwise/kept_functors.h)
  elseif(NOT asks)
    continue()
  endif()
  set_property(SOURCE "${source}" APPEND PROPERTY COMPILE_DEFINITIONS TENSLET_TAILORED)
  set_property(SOURCE "${source}" APPEND PROPERTY INCLUDE_DIRECTORIES "${generated}")
endforeach()

set_property(TARGET tenslet PROPERTY SOURCES ${sources})
target_link_options(tenslet INTERFACE "LINKER:$<IF:$<PLATFORM_ID:Darwin>,-dead_strip,--gc-sections>")
