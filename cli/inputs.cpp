#include "inputs.h"

#include <algorithm>
#include <optional>

#include "base/fail.h"
#include "conversion.h"
#include "io/catalog.h"
#include "io/quoting.h"
#include "media/media_format.h"
#include "model/state.h"
#include "output.h"
#include "picture_input.h"
#include "session.h"
#include "sound_input.h"
#include "tenslet/creation.h"

namespace tenslet::cli {
namespace {

using detail::Catalog;
using detail::fail;
using detail::in_quotes;
using detail::text;

struct Argument {
  std::optional<std::string> name;
  std::string path;
};

Argument parse(const std::string& argument) {
  // A file may have an equals sign in its name.
  const std::size_t equals = detail::is_present(argument) ? std::string::npos : argument.find('=');
  if (equals == std::string::npos) return {std::nullopt, argument};
  return {argument.substr(0, equals), argument.substr(equals + 1)};
}

const ModelValue& input_for(const Model& model, const Argument& argument) {
  if (argument.name) return find_input(model, *argument.name);
  if (model.inputs().size() != 1) {
    fail<ArgumentError>("say which input {} is for, with -i NAME=FILE; the model's are {}", argument.path,
                        list_inputs(model));
  }
  return model.inputs().front();
}

void add(TensorDict& inputs, const ModelValue& input, const Tensor& tensor) {
  if (inputs.contains(input.name)) fail<ArgumentError>("the input {} is given twice", in_quotes(input.name));
  inputs[input.name] = converted(text("the input {}", in_quotes(input.name)), tensor, input.dtype);
}

std::string list_names(const Catalog& file) {
  std::vector<std::string> names;
  for (const Catalog::Entry& entry : file.entries()) names.push_back(entry.name);
  return names.empty() ? "nothing" : detail::legible(joined(names, ", "));
}

/// The entry that has the input's name, or else the only tensor.
const Catalog::Entry& entry_for(const ModelValue& input, const Catalog& file, const std::string& path) {
  if (const Catalog::Entry* const named = file.find(input.name)) return *named;
  const std::vector<Catalog::Entry>& entries = file.entries();
  if (entries.size() == 1) return entries.front();
  const auto is_tensor = [](const Catalog::Entry& entry) { return entry.shape.has_value(); };
  if (std::ranges::count_if(entries, is_tensor) == 1) return *std::ranges::find_if(entries, is_tensor);
  fail<ArgumentError>("{} has no tensor called {}; it holds {}", path, in_quotes(input.name), list_names(file));
}

void add_tensors(TensorDict& inputs, const Model& model, const Argument& argument) {
  Catalog file("load", argument.path, {.mmap = false});
  if (!argument.name && file.has_names()) {
    // `feeds` has the inputs, and also the weights that a run may override.
    const auto& feeds = detail::ModelAccess::state(model).feeds;
    const std::size_t before = inputs.size();
    for (const Catalog::Entry& entry : file.entries()) {
      if (const auto feed = feeds.find(entry.name); feed != feeds.end())
        add(inputs, feed->second.value, file.read(entry));
    }
    if (inputs.size() > before) return;
    if (model.inputs().size() != 1) {
      fail<ArgumentError>("{} has no tensor with the name of an input; it holds {}, and the model's inputs are {}",
                          argument.path, list_names(file), list_inputs(model));
    }
  }
  const ModelValue& input = input_for(model, argument);
  add(inputs, input, file.read(entry_for(input, file, argument.path)));
}

/// If the model's sample rate is not known, all the sounds are resampled to the first one's.
void add_sounds(TensorDict& inputs, const Model& model, const std::vector<Argument>& sounds,
                const SessionOptions& options) {
  std::optional<std::int64_t> rate = wanted_rate(model, options, inputs);
  for (const Argument& argument : sounds) {
    const ModelValue& input = input_for(model, argument);
    const SoundInput sound = sound_input(argument.path, input, rate, options.sound);
    if (!rate && sound.rate != usual_rate) {
      print_remark(
          text("{} is given to the model at its own {} Hz; if the model takes another rate, say so, as in "
               "--rate {}",
               argument.path, sound.rate, usual_rate));
    }
    rate = sound.rate;
    add(inputs, input, sound.samples);
  }
  if (const ModelValue* const input = rate_input(model); input != nullptr && !inputs.contains(input->name))
    add(inputs, *input, full(input->shape && !input->shape->empty() ? Shape{1} : Shape{}, *rate));
}

}  // namespace

TensorDict read_inputs(const Model& model, const SessionOptions& options) {
  TensorDict inputs;
  bool has_picture = false;
  std::vector<Argument> sounds;
  for (const std::string& words : options.inputs) {
    const Argument argument = parse(words);
    const std::optional<MediaFormat> format = media_format_of_file(argument.path);
    if (!format) {
      add_tensors(inputs, model, argument);
    } else if (format->kind == MediaFormat::Kind::sound) {
      sounds.push_back(argument);
    } else {
      expect_readable(argument.path, *format, MediaFormat::Kind::picture);
      const ModelValue& input = input_for(model, argument);
      add(inputs, input, picture_input(argument.path, as_exported(model, input), options.image));
      has_picture = true;
    }
  }
  if (!has_picture && options.image != ImageOptions())
    fail<UsageError>("there are options for pictures, but no input is a picture");
  if (sounds.empty() && options.sound != SoundOptions())
    fail<UsageError>("there are options for sound, but no input is sound");
  // Sounds are read last, since another input may give the sample rate.
  if (!sounds.empty()) add_sounds(inputs, model, sounds, options);
  return inputs;
}

std::vector<std::string> input_paths(const SessionOptions& options) {
  std::vector<std::string> paths;
  paths.reserve(options.inputs.size());
  for (const std::string& argument : options.inputs) paths.push_back(parse(argument).path);
  return paths;
}

}  // namespace tenslet::cli
