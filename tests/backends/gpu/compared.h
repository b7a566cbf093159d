#pragma once

#include <functional>

#include "backends/gpu/gpus.h"

namespace tenslet::testing {

/// For tests that run a function on a GPU and on the CPU. No op may run through the CPU meanwhile.
class GpuComparison : public GpuTest {
 protected:
  using In = const TensorList&;

  void TearDown() override { EXPECT_EQ(new_fallbacks(), std::vector<std::string>()); }

  Tensor drawn(const Shape& shape, DType dtype = DType::float32, Layout layout = Layout::contiguous) {
    return random_tensor(shape, dtype, layout, {}, random);
  }

  /// From `low` up to `high`.
  Tensor indices(const Shape& shape, std::int64_t low, std::int64_t high, DType dtype = DType::int64) {
    return random::integers(low, high, shape, {.dtype = dtype, .generator = &generator_});
  }

  /// The sample, or else every dtype that the device has and that `takes` accepts.
  std::vector<DType> dtypes(std::vector<DType> sample, bool (*takes)(DType) = nullptr) const {
    if (tests_everything()) sample.assign(all_dtypes.begin(), all_dtypes.end());
    std::erase_if(sample, [&](DType dtype) { return !gpu.supports(dtype) || (takes != nullptr && !takes(dtype)); });
    return sample;
  }

  TensorList all_there(TensorList tensors) const {
    for (Tensor& tensor : tensors) tensor = there(tensor);
    return tensors;
  }

  static TensorList run(const char* op, const Attributes& attributes, const TensorList& inputs) {
    return apply(KernelRegistry::global().op(op), attributes, inputs);
  }

  AssertionResult matches(const std::function<Tensor(In)>& function, In inputs, double tolerance = 0) const {
    const Tensor expected = function(inputs);
    const DeviceScope scope(device);
    const Tensor actual = function(all_there(inputs));
    if (actual.device() != device) return AssertionFailure() << "the result is not on the GPU";
    return agrees(actual.cpu(), expected, tolerance);
  }

  /// Whether the next wait throws the very error that the CPU does.
  template <class Kind>
  AssertionResult fails_alike(const std::function<void(In)>& function, In inputs) const {
    const auto words_of = [](const std::function<void()>& action) -> std::string {
      try {
        action();
      } catch (const Kind& error) {
        return error.what();
      }
      return "nothing";
    };
    const std::string expected = words_of([&] { function(inputs); });
    function(all_there(inputs));
    const std::string actual = words_of([&] { gpu.synchronize(); });
    if (actual == expected && actual != "nothing") return AssertionSuccess();
    return AssertionFailure() << "got " << actual << ", expected " << expected;
  }

 private:
  Generator generator_{1};
};

}  // namespace tenslet::testing
