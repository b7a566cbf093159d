#pragma once

#include <atomic>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "core/tensor_impl.h"
#include "onnx/runtime/program.h"
#include "tenslet/autograd.h"

namespace tenslet::detail {

/// A trainable weight, as two tensors on one storage. `stored` never requires gradients, so compiled plans treat it as
/// a constant, and notice a write by its version counter. `parameter` replaces it in a run that autograd records.
struct ModelParameter {
  std::string name;
  Tensor stored;
  Tensor parameter;
  std::vector<onnx::Slot> slots;
  /// The names that a pattern may match beside its own.
  std::vector<std::string> layer_names;
};

struct TrainingState {
  /// Whether a run on this thread has to use the parameters.
  bool is_recording() const { return is_on && is_grad_enabled(); }

  /// Puts the parameters in the slots of the weights that no input has replaced.
  void bind(std::span<Tensor> slots) const {
    for (const ModelParameter& each : parameters) {
      for (const onnx::Slot slot : each.slots) {
        if (same_tensor(slots[slot], each.stored)) slots[slot] = each.parameter;
      }
    }
  }

  std::atomic<bool> is_on = false;
  /// The parameters are found on first use, which is before `is_on` is set.
  std::once_flag found;
  std::vector<ModelParameter> parameters;
};

}  // namespace tenslet::detail
