#include "session.h"

#include <algorithm>
#include <charconv>

#include "base/fail.h"
#include "image.h"
#include "io/file_system.h"
#include "io/quoting.h"
#include "output.h"
#include "tenslet/files.h"
#include "tenslet/runtime.h"

namespace tenslet::cli {
namespace {

using detail::fail;
using detail::in_quotes;

std::string list_inputs(const Model& model) {
  std::vector<std::string> descriptions;
  for (const ModelValue& input : model.inputs()) descriptions.push_back(detail::legible(to_string(input)));
  return descriptions.empty() ? "none" : joined(descriptions, "; ");
}

const ModelValue& only_input(const Model& model, const std::string& path) {
  if (model.inputs().size() != 1)
    fail<ArgumentError>("say which input {} is for, with -i NAME=FILE; the model's are {}", path, list_inputs(model));
  return model.inputs().front();
}

/// The tensors that one argument gives, by the names of the model's inputs.
TensorDict read_argument(const Model& model, const std::string& argument, const ImageOptions& image,
                         bool& has_picture) {
  // A file may have an equals sign in its name.
  const std::size_t equals = detail::is_present(argument) ? std::string::npos : argument.find('=');
  const bool is_named = equals != std::string::npos;
  const std::string path = is_named ? argument.substr(equals + 1) : argument;
  const auto input = [&]() -> const ModelValue& {
    return is_named ? find_input(model, argument.substr(0, equals)) : only_input(model, path);
  };
  if (detail::is_present(path) && is_image(path)) {
    has_picture = true;
    return {{input().name, read_image(path, as_exported(model, input()), image)}};
  }

  const FileContents contents = load(path);
  if (contents.is_tensor()) return {{input().name, contents.tensor()}};
  TensorDict tensors = contents.tensors();
  if (tensors.size() == 1 && (is_named || model.inputs().size() == 1)) return {{input().name, tensors.begin()->second}};
  if (!is_named) return tensors;
  if (!tensors.contains(input().name))
    fail<ArgumentError>("{} holds {} tensors, and none is called {}", path, tensors.size(), in_quotes(input().name));
  return {{input().name, tensors.at(input().name)}};
}

}  // namespace

Model open_model(const SessionOptions& options) {
  if (options.threads > 0) set_num_threads(options.threads);
  return Model::load(options.model, {.compile = !options.no_compile});
}

TensorDict read_inputs(const Model& model, const SessionOptions& options) {
  TensorDict inputs;
  bool has_picture = false;
  for (const std::string& argument : options.inputs) {
    for (const auto& [name, tensor] : read_argument(model, argument, options.image, has_picture)) {
      if (inputs.contains(name)) fail<ArgumentError>("the input {} is given twice", in_quotes(name));
      inputs[name] = tensor;
    }
  }
  if (!has_picture && options.image != ImageOptions())
    fail<UsageError>("there are options for pictures, but no input is a PNG or JPEG file");
  return inputs;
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
