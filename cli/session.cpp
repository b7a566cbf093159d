#include "session.h"

#include <algorithm>
#include <charconv>

#include "base/fail.h"
#include "io/file_system.h"
#include "io/quoting.h"
#include "io/shards.h"
#include "media/media_format.h"
#include "output.h"
#include "tenslet/runtime.h"

namespace tenslet::cli {

using detail::fail;
using detail::in_quotes;

std::string list_inputs(const Model& model) {
  std::vector<std::string> descriptions;
  for (const ModelValue& input : model.inputs()) descriptions.push_back(detail::legible(to_string(input)));
  return descriptions.empty() ? "none" : joined(descriptions, "; ");
}

Model open_model(const SessionOptions& options) {
  if (options.threads > 0) set_num_threads(options.threads);
  refuse_media(options.model, "an ONNX or Paddle model");
  return Model::load(options.model, {.compile = !options.no_compile, .device = options.device});
}

const ModelValue& find_input(const Model& model, std::string_view name) {
  const auto found = std::ranges::find(model.inputs(), name, &ModelValue::name);
  if (found == model.inputs().end())
    fail<ArgumentError>("the model has no input {}; its inputs are {}", in_quotes(name), list_inputs(model));
  return *found;
}

ModelValue as_exported(const Model& model, ModelValue input) {
  for (std::size_t axis = 0; input.shape && axis < input.shape->size(); ++axis) {
    const auto found = model.metadata().find(detail::text("exported_extent:{}:{}", input.name, axis));
    if (found == model.metadata().end()) continue;
    const Shape extent = parse_shape("metadata", found->second);
    if (extent.size() == 1) (*input.shape)[axis].extent = extent[0];
  }
  return input;
}

std::string output_extension(const std::string& path, const std::vector<std::string>& allowed) {
  std::string extension = detail::lower_case(detail::Path(path).extension().string());
  if (std::ranges::count(allowed, extension) == 0)
    fail<UsageError>("expected the output's name to end in {}, got {}", joined(allowed, " or "), path);
  return extension;
}

void refuse_to_replace(const std::string& input, const std::string& output) {
  // A sharded checkpoint goes by the name of its index, with or without the suffix.
  const std::string suffix(detail::index_suffix);
  for (const std::string& read : {input, input + suffix}) {
    for (const std::string& written : {output, output + suffix}) {
      if (std::error_code missing; std::filesystem::equivalent(read, written, missing))
        fail<ArgumentError>("the output would replace {}, and lose what it holds; give it another name", input);
    }
  }
}

void refuse_media(const std::string& path, std::string_view expected) {
  if (const std::optional<MediaFormat> format = media_format_of_file(path))
    fail<FormatError>("{}: expected {}, but it is {}", path, expected, format->description);
}

Shape parse_shape(std::string_view option, std::string_view words) {
  Shape shape;
  for (std::size_t start = 0; !words.empty() && start <= words.size();) {
    const std::size_t stop = std::min(words.find_first_of("x,", start), words.size());
    std::int64_t extent = 0;
    const auto [end, error] = std::from_chars(words.data() + start, words.data() + stop, extent);
    if (error != std::errc() || end != words.data() + stop || extent < 0)
      fail<UsageError>("{}: expected extents with x between them, such as 224x224, got {}", option, in_quotes(words));
    shape.push_back(extent);
    start = stop + 1;
  }
  return shape;
}

}  // namespace tenslet::cli
