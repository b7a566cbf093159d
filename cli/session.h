#pragma once

#include <string_view>

#include "commands.h"
#include "tenslet/model.h"

// What the subcommands do first: load a model, and check what the options name.

namespace tenslet::cli {

/// Sets the number of threads, and loads the model.
Model open_model(const SessionOptions& options);

/// The model's inputs, for a message.
std::string list_inputs(const Model& model);

/// Throws ArgumentError, which lists the inputs, if the model has none of this name.
const ModelValue& find_input(const Model& model, std::string_view name);

/// The input with the shape that a Paddle model was exported with, although the model accepts other shapes too.
ModelValue as_exported(const Model& model, ModelValue input);

/// The extension, in lower case, of a file to write. Throws UsageError unless it is among these.
std::string output_extension(const std::string& path,
                             const std::vector<std::string>& allowed = {".npy", ".npz", ".safetensors"});

/// Throws ArgumentError if `output` is the same file as `input`. Call it when the result would lose some of the input.
void refuse_to_replace(const std::string& input, const std::string& output);

/// Throws FormatError, which names the format, if a file that should be `expected` is a picture or sound.
void refuse_media(const std::string& path, std::string_view expected);

/// Reads "1x3x224x224". Throws UsageError, which starts with `option`.
Shape parse_shape(std::string_view option, std::string_view words);

}  // namespace tenslet::cli
