#include "base/fail.h"
#include "commands.h"

#include "io/quoting.h"
#include "session.h"
#include "tenslet/binary.h"
#include "tenslet/files.h"
#include "tenslet/reduction.h"
#include "tenslet/unary.h"

namespace tenslet::cli {
namespace {

using detail::fail;

std::optional<DType> floating_dtype(const std::string& name) {
  if (name.empty()) return std::nullopt;
  for (const DType dtype : all_dtypes) {
    if (is_floating(dtype) && to_string(dtype) == name) return dtype;
  }
  fail<UsageError>("--dtype: expected float16, bfloat16, float32 or float64, got {}", detail::in_quotes(name));
}

Tensor narrowed(const std::string& name, const Tensor& tensor, DType dtype) {
  Tensor result = tensor.astype(dtype);
  if (any(isinf(result) & isfinite(tensor)).item<bool>())
    fail<DTypeError>("{} has values that are too large for {}", detail::in_quotes(name), dtype);
  return result;
}

TensorDict chosen_tensors(const ConvertOptions& options) {
  const FileContents contents = load(options.input);
  if (contents.is_tensor()) {
    if (options.names.size() > 1) fail<ArgumentError>("{} holds one tensor, so it takes one --name", options.input);
    return {{options.names.empty() ? "arr_0" : options.names.front(), contents.tensor()}};
  }
  const TensorDict tensors = contents.tensors();
  TensorDict chosen;
  for (const std::string& name : options.names) {
    if (!tensors.contains(name))
      fail<ArgumentError>("{} has no tensor {}; `tenslet inspect` lists them", options.input, detail::in_quotes(name));
    chosen[name] = tensors.at(name);
  }
  return options.names.empty() ? tensors : chosen;
}

}  // namespace

void convert(const ConvertOptions& options) {
  const std::optional<DType> dtype = floating_dtype(options.dtype);
  const std::string extension = output_extension(options.output);
  TensorDict tensors;
  for (const auto& [name, tensor] : chosen_tensors(options))
    tensors[name] = dtype && is_floating(tensor.dtype()) ? narrowed(name, tensor, *dtype) : tensor;

  SaveOptions saving{.compress = options.compress};
  if (extension == ".safetensors") saving.metadata = load_metadata(options.input);
  if (extension != ".npy") {
    save(options.output, tensors, saving);
  } else if (tensors.size() == 1) {
    save(options.output, tensors.begin()->second, saving);
  } else {
    fail<ArgumentError>("a .npy file holds one tensor, but there are {}; choose one with --name", tensors.size());
  }
}

}  // namespace tenslet::cli
