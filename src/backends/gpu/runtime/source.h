#pragma once

#include <span>
#include <string>
#include <string_view>

#include "tenslet/dtype.h"

// The text of kernels: the embedded files, and the pieces that are generated for dtypes.

namespace tenslet::detail::gpu {

struct SourceFile {
  std::string_view name;
  std::string_view text;
};

/// The files of kernels/, which cmake/EmbedKernels.cmake writes into the library.
std::span<const SourceFile> source_files();

/// A file's text, with each `#include "name.cl"` replaced by that file's.
std::string source_text(std::string_view file);

/// The same with only one of its kernels, whose `KERNEL(name) {` becomes `opening`. A kernel ends at the first `}` that
/// starts a line.
std::string source_with_kernel(std::string_view file, std::string_view kernel, std::string_view opening);

/// The kernel language's type for an element in memory, and for its value: 16-bit floats are computed in `f32`, and a
/// bool is a `u8` that is 0 or 1.
std::string_view stored_type(DType dtype);
std::string_view value_type(DType dtype);

/// Expressions that turn an element into its value, and back.
std::string decoded(DType dtype, std::string_view element);
std::string encoded(DType dtype, std::string_view value);

/// A value converted as `astype` does, except that one for a 16-bit float is rounded only when it is encoded. The
/// expression may repeat `value`.
std::string converted(DType from, DType to, std::string_view value);

/// Defines `name` as the value type of a dtype, with the macros that kernels/prelude.cl lists; and undefines them.
std::string type_macros(std::string_view name, DType dtype);
std::string without_type_macros(std::string_view name);

/// Generated source, kept for good, so that its address can stand for it in a kernel's key.
struct Code {
  std::string text;
  /// Whether it has a float64 or a complex128 value.
  bool uses_float64 = false;

  auto operator<=>(const Code&) const = default;
};

/// The one copy of that code.
const Code& intern(Code code);

}  // namespace tenslet::detail::gpu
