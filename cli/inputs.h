#pragma once

#include <string>
#include <vector>

#include "commands.h"
#include "tenslet/model.h"

// A model's inputs, from the files that the command line names.

namespace tenslet::cli {

/// The inputs that the options give, in the model's dtypes. They need not be all that it has.
TensorDict read_inputs(const Model& model, const SessionOptions& options);

/// The paths in those options.
std::vector<std::string> input_paths(const SessionOptions& options);

}  // namespace tenslet::cli
