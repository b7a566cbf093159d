#pragma once

#include <string_view>

#include "commands.h"
#include "tenslet/model.h"

// What `run` and `bench` do first: load a model, and read its inputs from files.

namespace tenslet::cli {

/// Sets the number of threads, and loads the model.
Model open_model(const SessionOptions& options);

/// The inputs that the options give, which need not be all that the model has.
TensorDict read_inputs(const Model& model, const SessionOptions& options);

/// Throws ArgumentError, which lists the inputs, if the model has none of this name.
const ModelValue& find_input(const Model& model, std::string_view name);

/// An input with the extents that a Paddle model was exported for, although it takes others too.
ModelValue as_exported(const Model& model, ModelValue input);

/// The extension, in lower case, of a file to write. Throws UsageError unless it is among these.
std::string output_extension(const std::string& path,
                             const std::vector<std::string>& allowed = {".npy", ".npz", ".safetensors"});

/// Reads "1x3x224x224". Throws UsageError, which opens with `option`.
Shape parse_shape(std::string_view option, std::string_view words);

}  // namespace tenslet::cli
