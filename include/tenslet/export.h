#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tenslet/tensor.h"
#include "tenslet/tensor_dict.h"

namespace tenslet {

namespace nn {
class Module;
}

struct ExportOptions {
  /// One for each example, and for each result. Without them a single input is "input", several are "input_0" and so
  /// on, and the outputs likewise.
  std::vector<std::string> input_names = {};
  std::vector<std::string> output_names = {};
  /// The file takes any extent on the first axis of the inputs, and calls it "batch".
  bool dynamic_batch = false;
  /// With `dynamic_batch`: the batch axis of each example, or nothing for one that has none, if these are not all 0.
  std::vector<std::optional<std::int64_t>> batch_axes = {};
  std::map<std::string, std::string> metadata = {};
  /// Names for the weights that the function captures. A module's own have those of its `state_dict()`.
  TensorDict parameters = {};
};

/// Runs a function on copies of the examples, without gradients, and writes the ops that it ran as an ONNX file.
///
/// Throws ArgumentError, and writes nothing, if the function runs ops that cannot be exported, which the message lists;
/// if it reads a value that depends on the inputs, writes to an input or a captured tensor, or draws random numbers; or
/// if one graph cannot serve every batch size. Throws IoError if the file cannot be written.
void export_onnx(const std::function<TensorList(const TensorList&)>& function, const TensorList& examples,
                 const std::filesystem::path& path, const ExportOptions& options = {});

/// The same for a module's `forward`, with one example. It runs in evaluation mode, and gets its own mode back.
void export_onnx(nn::Module& module, const TensorList& examples, const std::filesystem::path& path,
                 const ExportOptions& options = {});

}  // namespace tenslet
