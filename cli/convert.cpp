#include "base/fail.h"
#include "commands.h"
#include "conversion.h"
#include "io/catalog.h"
#include "io/quoting.h"
#include "output.h"
#include "session.h"
#include "tenslet/files.h"

namespace tenslet::cli {
namespace {

using detail::Catalog;
using detail::fail;

std::optional<DType> floating_dtype(const std::string& name) {
  if (name.empty()) return std::nullopt;
  for (const DType dtype : all_dtypes) {
    if (is_floating(dtype) && to_string(dtype) == name) return dtype;
  }
  fail<UsageError>("--dtype: expected float16, bfloat16, float32 or float64, got {}", detail::in_quotes(name));
}

TensorDict chosen_tensors(Catalog& file, const ConvertOptions& options) {
  if (!file.has_names()) {
    if (options.names.size() > 1) fail<ArgumentError>("{} holds one tensor, so it takes one --name", options.input);
    const Catalog::Entry& entry = file.entries().front();
    return {{options.names.empty() ? entry.name : options.names.front(), file.read(entry)}};
  }
  TensorDict chosen;
  for (const std::string& name : options.names) {
    const Catalog::Entry* const entry = file.find(name);
    if (entry == nullptr)
      fail<ArgumentError>("{} has no tensor {}; `tenslet inspect` lists them", options.input, detail::in_quotes(name));
    chosen[name] = file.read(*entry);
  }
  if (!options.names.empty()) return chosen;
  for (const Catalog::Entry& entry : file.entries()) {
    if (!entry.problem.empty()) fail<FormatError>("{}; choose the others with --name", entry.problem);
    chosen[entry.name] = file.read(entry);
  }
  return chosen;
}

/// The keys of the metadata, but for "format", which only says what library wrote the file.
std::vector<std::string> keys_of(const Metadata& metadata) {
  std::vector<std::string> keys;
  for (const auto& [key, value] : metadata) {
    if (key != "format") keys.push_back(detail::in_quotes(key));
  }
  return keys;
}

}  // namespace

void convert(const ConvertOptions& options) {
  const std::optional<DType> dtype = floating_dtype(options.dtype);
  const std::string extension = output_extension(options.output);
  refuse_media(options.input, "a .npy, .npz or safetensors file");
  // With a memory map each tensor is streamed once, so a file larger than memory can be converted.
  Catalog file("convert", options.input, {.mmap = true});
  const Metadata metadata = load_metadata(options.input);

  TensorDict tensors = chosen_tensors(file, options);
  bool keeps_everything = tensors.size() == file.entries().size();
  for (const auto& [name, tensor] : TensorDict(tensors)) {
    if (!dtype || !is_floating(tensor.dtype())) continue;
    keeps_everything = keeps_everything && can_cast(tensor.dtype(), *dtype);
    tensors[name] = converted(detail::in_quotes(name), tensor, *dtype);
  }
  if (!keeps_everything) refuse_to_replace(options.input, options.output);

  SaveOptions saving{.compress = options.compress};
  if (extension == ".safetensors") saving.metadata = metadata;
  if (extension != ".npy") {
    save(options.output, tensors, saving);
  } else if (tensors.size() == 1) {
    save(options.output, tensors.begin()->second, saving);
  } else {
    fail<ArgumentError>("a .npy file holds one tensor, but there are {}; choose one with --name", tensors.size());
  }
  const std::vector<std::string> lost_keys = keys_of(metadata);
  if (extension != ".safetensors" && options.names.empty() && !lost_keys.empty())
    print_remark(detail::text("a {} file has no place for the metadata {}", extension, joined(lost_keys, ", ")));
}

}  // namespace tenslet::cli
