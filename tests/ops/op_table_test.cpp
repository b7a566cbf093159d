#include <algorithm>
#include <set>

#include "backends/queued_backend.h"
#include "ops/trials.h"

namespace tenslet::testing {
namespace {

struct Trial {
  TensorList inputs;
  TensorList expected;
};

class OpTable : public ::testing::TestWithParam<std::size_t> {
 protected:
  static const OpRow& row() { return op_table()[GetParam()]; }

 private:
  Settings settings_;
};

TEST_P(OpTable, EveryTargetMatchesTheReference) {
  std::mt19937_64 random = generator_for(row());
  for (const DType dtype : all_dtypes) {
    if (!is_taken(row(), dtype)) {
      EXPECT_THROW(row().function(inputs_for(row(), {2, 3, 4}, dtype, Layout::contiguous, random)), DTypeError)
          << dtype;
      continue;
    }
    KernelRegistry::global().prefer("reference");
    std::vector<Trial> trials;
    for (const Shape& shape : awkward_shapes) {
      if (!fits(row(), shape)) continue;
      for (const Layout layout : all_layouts) {
        const TensorList inputs = inputs_for(row(), shape, dtype, layout, random);
        trials.push_back({inputs, row().function(inputs)});
      }
    }

    KernelRegistry::global().prefer("simd");
    for (const std::string_view target : simd_targets()) {
      set_simd_target(target);
      for (const auto& [inputs, expected] : trials) {
        const TensorList actual = row().function(inputs);
        ASSERT_EQ(actual.size(), expected.size());
        for (std::size_t output = 0; output < actual.size(); ++output) {
          ASSERT_TRUE(agrees(actual[output], expected[output], tolerance(row(), actual[output].dtype())))
              << target << ", " << dtype << inputs[0].shape() << " with strides " << inputs[0].strides() << ", output "
              << output;
        }
      }
    }
  }
}

std::vector<std::size_t> differentiable_rows() {
  std::vector<std::size_t> rows;
  for (std::size_t index = 0; index < op_table().size(); ++index) {
    if (is_differentiable(op_table()[index])) rows.push_back(index);
  }
  return rows;
}

TensorList leaves_for(const OpRow& row, const Shape& shape, DType dtype, std::mt19937_64& random) {
  TensorList leaves;
  while (leaves.size() < row.arity)
    leaves.push_back(random_contiguous(shape, dtype, {row.domain.low, row.domain.high}, random).set_requires_grad());
  return leaves;
}

/// A difference means nothing across a kink, a pole or a step, and near zero the steps of a quotient crowd together.
void move_off_zero(Tensor x) {
  constexpr double margin = 1.0 / 16;
  if (is_floating(x.dtype())) x.assign(where(abs(x) < margin, x + copysign(margin, x), x));
}

class OpGradients : public OpTable {};

TEST_P(OpGradients, MatchFiniteDifferences) {
  std::mt19937_64 random = generator_for(row());
  const auto on_views = [&](TensorList views) {
    views[0] = views[0].flip();
    return row().function(views);
  };
  for (const Shape& shape : {Shape{}, Shape{5}, Shape{3, 0}, Shape{3, 4}, Shape{2, 3, 2}}) {
    for (const DType dtype : {DType::float64, DType::complex128}) {
      if (!fits(row(), shape) || !is_taken(row(), dtype)) continue;
      const TensorList leaves = leaves_for(row(), shape, dtype, random);
      for (const Tensor& leaf : leaves) move_off_zero(leaf.detach());
      // The variance of one element, say, is not a number and has no derivative.
      if (TensorSpec{.shape = shape}.size() < 2 && std::isnan(projected(on_views(leaves)).item<double>())) continue;
      EXPECT_TRUE(matches_differences_twice(on_views, leaves)) << dtype << shape;
    }
  }
}

TEST_P(OpGradients, FollowFloat64InNarrowerDtypes) {
  std::mt19937_64 random = generator_for(row());
  for (const DType dtype : {DType::float16, DType::bfloat16, DType::float32}) {
    const TensorList narrow = leaves_for(row(), {2, 3, 2}, dtype, random);
    TensorList wide;
    for (const Tensor& tensor : narrow) wide.push_back(tensor.detach().astype(DType::float64).set_requires_grad());
    const TensorList actual = grad(row().function(narrow), narrow, {.allow_unused = true});
    const TensorList expected = grad(row().function(wide), wide, {.allow_unused = true});
    for (std::size_t input = 0; input < actual.size(); ++input) {
      EXPECT_TRUE(agrees(actual[input], expected[input].astype(dtype), 8 * epsilon(dtype)))
          << dtype << ", input " << input;
    }
  }
}

/// A row may make operands of its own, so it runs in a DeviceScope. Its gradient is taken outside of that.
TEST_P(OpTable, AnotherDeviceMatchesTheCpu) {
  std::mt19937_64 random = generator_for(row());
  const Device device = QueuedBackend::get().device();
  const DType dtype = is_taken(row(), DType::float32) ? DType::float32 : DType::int32;
  const auto results_on = [&](Device place, TensorList inputs) {
    for (Tensor& input : inputs)
      input = input.to(place).flip().set_requires_grad(row().differentiable && is_inexact(dtype));
    TensorList results;
    {
      const DeviceScope scope(place);
      results = row().function(inputs);
    }
    if (!results[0].requires_grad()) return results;
    for (const Tensor& gradient : grad(results, inputs, {.allow_unused = true})) results.push_back(gradient);
    return results;
  };
  TensorList inputs;
  while (inputs.size() < row().arity)
    inputs.push_back(random_contiguous({2, 3, 4}, dtype, {row().domain.low, row().domain.high}, random));
  const TensorList expected = results_on(Device(), inputs);
  if (std::ranges::count(expected, DType::float64, &Tensor::dtype) > 0) {
    EXPECT_ERROR(DTypeError, "has no float64", results_on(device, inputs));
    return;
  }
  const TensorList actual = results_on(device, inputs);
  for (std::size_t index = 0; index < actual.size(); ++index) {
    EXPECT_EQ(actual[index].device(), device) << index;
    EXPECT_TRUE(agrees(actual[index].cpu(), expected[index], row().ulps * epsilon(expected[index].dtype()))) << index;
  }
}

std::string row_name(const ::testing::TestParamInfo<std::size_t>& info) { return label_of(op_table()[info.param]); }

INSTANTIATE_TEST_SUITE_P(Ops, OpTable, ::testing::Range<std::size_t>(0, op_table().size()), row_name);
INSTANTIATE_TEST_SUITE_P(Ops, OpGradients, ::testing::ValuesIn(differentiable_rows()), row_name);

TEST(OpTableRows, CoverEveryOp) {
  std::set<std::string> covered;
  for (const OpRow& row : op_table()) covered.insert(row.name.substr(0, row.name.find(' ')));
  const std::vector<std::string> ops = KernelRegistry::global().ops();
  EXPECT_EQ(covered, std::set(ops.begin(), ops.end()));
}

TEST(OpTableRows, EveryKernelHasAReference) {
  const KernelRegistry& registry = KernelRegistry::global();
  for (const Kernel& kernel : registry.kernels()) {
    EXPECT_EQ(std::ranges::count(registry.find(kernel.op, kernel.target, kernel.dtype), "reference", &Kernel::alias), 1)
        << kernel.op << ' ' << kernel.dtype;
  }
}

}  // namespace
}  // namespace tenslet::testing
