// Steps over many parameters, in place and on any layout.

#include "ops/optimizer_steps.h"

#include <tenslet/optim_attributes.h>

#include "backends/gpu/compared.h"
#include "core/call.h"

namespace tenslet::testing {
namespace {

class GpuSteps : public GpuComparison {
 protected:
  GpuSteps() { detail::register_optim(); }

  void add_parameter(TensorList& inputs, const Tensor& parameter, Layout gradient, std::size_t state_count) {
    inputs.push_back(parameter);
    inputs.push_back(drawn(parameter.shape(), parameter.dtype(), gradient));
    const DType state = parameter.dtype() == DType::float64 ? DType::float64 : DType::float32;
    for (std::size_t slot = 0; slot < state_count; ++slot) inputs.push_back(abs(parameter).astype(state) + 0.5);
  }

  /// Returns what it has updated.
  template <class Settings>
  static TensorList step_in_place(const Settings& settings, In inputs) {
    TensorList outputs;
    for (std::size_t index = 0; index < inputs.size() - settings.inputs.count(); ++index) {
      if (index % (2 + settings.state_count()) != 1) outputs.push_back(inputs[index]);
    }
    const Attributes attributes = settings;
    detail::Call(KernelRegistry::global().op(Settings::op), attributes, inputs).run(outputs);
    return outputs;
  }

  template <class Settings>
  void expect_cpus_step(const Settings& settings, DType dtype) {
    TensorList inputs;
    const std::size_t slots = settings.state_count();
    for (const std::int64_t size : {0, 1, 4099, 2048, 7})
      add_parameter(inputs, drawn({size}, dtype), Layout::contiguous, slots);
    add_parameter(inputs, drawn({50}, dtype, Layout::inset), Layout::contiguous, slots);
    for (const Layout layout : {Layout::transposed, Layout::reversed, Layout::stepped}) {
      add_parameter(inputs, drawn({9, 14}, dtype, layout), Layout::broadcast, slots);
      add_parameter(inputs, drawn({9, 14}, dtype), layout, slots);
    }
    const TensorList actual = step_in_place(settings, all_there(inputs));
    const TensorList expected = step_in_place(settings, inputs);
    for (std::size_t index = 0; index < actual.size(); ++index)
      EXPECT_TRUE(agrees(actual[index].cpu(), expected[index], 2 * epsilon(actual[index].dtype()))) << dtype << index;
  }

  const AdamStepAttributes adam{0.125, 0.9, 0.999, 1e-8, 0.2, true, false, false, 2};
};

TEST_P(GpuSteps, MatchTheCpus) {
  for (const DType dtype : dtypes({DType::float32, DType::bfloat16}, is_floating)) {
    expect_cpus_step(SgdStepAttributes{0.1, 0.9, 0, 0.2, true}, dtype);
    expect_cpus_step(adam, dtype);
  }
}

TEST_P(GpuSteps, TakeFewLaunches) {
  TensorList inputs;
  for (std::int64_t size = 1; size <= 240; ++size) add_parameter(inputs, drawn({size}), Layout::contiguous, 2);
  const TensorList moved = all_there(inputs);
  const std::int64_t launches = gpu.counts.launches;
  const TensorList actual = step_in_place(adam, moved);
  // Without the pool each tensor is a buffer, and an OpenCL launch reaches only a few of those.
  if (!detail::environment_variable("TENSLET_GPU_POOL")) {
    EXPECT_LE(gpu.counts.launches - launches, device.target() == Target::cuda ? 4 : 60);
  }
  EXPECT_TRUE(agrees(concat(actual).cpu(), concat(step_in_place(adam, inputs)), 2 * epsilon(DType::float32)));
}

TEST_P(GpuSteps, ReadTheRateAndTheNumberOnTheDevice) {
  TensorList inputs;
  add_parameter(inputs, drawn({50}), Layout::contiguous, 2);
  const Tensor expected = concat(step_in_place(adam, all_there(inputs))).cpu();
  AdamStepAttributes fed = adam;
  fed.lr = 0;
  fed.step = 1;
  fed.inputs = {true, true};
  inputs.push_back(full({}, adam.lr));
  inputs.push_back(full({}, adam.step, DType::int64));
  EXPECT_TRUE(agrees(concat(step_in_place(fed, all_there(inputs))).cpu(), expected));

  inputs.back() = zeros({}, DType::int64);
  const TensorList unchanged = step_in_place(fed, all_there(inputs));
  EXPECT_ERROR(ArgumentError, "adam_step: expected a step of at least 1, got 0", unchanged[0].cpu());
  EXPECT_TRUE(agrees(unchanged[0].cpu(), inputs[0]));
}

TEST_P(GpuSteps, ClipMixedGradients) {
  for (const float norm : {1.0F, 7.0F, NAN}) {
    const auto clip = [](TensorList gradients) {
      TensorList inputs = gradients;
      inputs.insert(inputs.begin(), gradients[0]);
      gradients = {inputs.begin(), inputs.end() - 1};
      const Attributes attributes = ClipByNormAttributes{2};
      detail::Call(detail::clip_by_norm_op, attributes, inputs).run(gradients);
      return gradients;
    };
    const TensorList inputs{drawn({5000}), drawn({33}, DType::float16), drawn({5, 3}, DType::complex64),
                            drawn({5, 3}, DType::float32, Layout::stepped), full({}, norm)};
    const TensorList actual = clip(all_there(inputs));
    const TensorList expected = clip(inputs);
    for (std::size_t index = 0; index < actual.size(); ++index)
      EXPECT_TRUE(agrees(actual[index].cpu(), expected[index], 2 * epsilon(actual[index].dtype()))) << norm << index;
  }
}

ON_EVERY_GPU(GpuSteps);

}  // namespace
}  // namespace tenslet::testing
