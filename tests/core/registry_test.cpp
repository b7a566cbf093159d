#include <algorithm>

#include "support/checks.h"
#include "tenslet/op_attributes.h"

namespace tenslet::testing {
namespace {

KernelRegistry& registry() { return KernelRegistry::global(); }

Kernel best(std::string_view op, DType dtype = DType::float32) { return registry().find(op, Target::cpu, dtype).at(0); }

TEST(Registry, TellsAboutEachKernel) {
  const std::vector<Kernel> kernels = registry().find("add", Target::cpu, DType::bfloat16);
  ASSERT_EQ(kernels.size(), 2U);
  EXPECT_EQ(kernels[0].alias, "simd");
  EXPECT_EQ(kernels[1].alias, "reference");
  EXPECT_TRUE(kernels[0].target == Target::cpu && kernels[0].dtype == DType::bfloat16 &&
              kernels[0].layout == LayoutClass::strided);
  EXPECT_TRUE(registry().find("no such op", Target::cpu, DType::float32).empty());

  const Settings settings;
  registry().prefer("reference");
  EXPECT_EQ(best("add").alias, "reference");
  EXPECT_ERROR(ArgumentError, "no kernel has the alias", registry().prefer("fastest"));
}

TEST(Registry, RunsAKernelIntoAnyOutput) {
  const Tensor x = make({1, 2, 3, 4}, {2, 2});
  const Tensor output = zeros({2, 2});
  best("add").run({x, make({10, 20}, {2}, DType::int8)}, {output.t()});
  EXPECT_TRUE(holds(output, {2, 2}, {11, 13, 22, 24}));
  best("sum").run({x}, {output.select(1, 0).flip()}, ReduceAttributes{Axes{0}});
  EXPECT_TRUE(holds(output, {2, 2}, {6, 13, 4, 24}));
  EXPECT_EQ(output.version(), 2U);
  best("matmul").run({x, x}, {x});
  EXPECT_TRUE(holds(x, {2, 2}, {7, 10, 15, 22}));

  const Tensor extents = empty({2}, DType::int32);
  best("shape").run({ones({5, 3})}, {extents});
  EXPECT_TRUE(holds(extents, {2}, {5, 3}));
}

TEST(Registry, RefusesARunThatDoesNotFit) {
  const Tensor x = ones({2});
  EXPECT_ERROR(ShapeError, "output 0", best("exp").run({x}, {zeros({3})}));
  EXPECT_ERROR(ShapeError, "overlap", best("exp").run({x}, {zeros({}).broadcast_to({2})}));
  EXPECT_ERROR(DTypeError, "output 0", best("exp").run({x}, {zeros({2}, DType::float64)}));
  EXPECT_ERROR(DTypeError, "this kernel is for float64", best("exp", DType::float64).run({x}, {x}));
  EXPECT_ERROR(ArgumentError, "expected 1 inputs", best("exp").run({x, x}, {x}));
  EXPECT_ERROR(AutogradError, "no_grad", best("exp").run({leaf({1, 2})}, {x}));
  EXPECT_TRUE(holds(x, {2}, {1, 1}));
}

void distance_rule(ShapeContext& context) {
  const DType dtype = promote_types(context.input(0).dtype, context.input(1).dtype);
  context.promote_inputs(dtype);
  context.add_elementwise_output(dtype);
}

const OpDef distance_op{
    .name = "distance", .input_count = 2, .shape_rule = distance_rule, .flags = {.elementwise = true}};

/// It relies on all that the contiguous layout class promises.
void distance_kernel(const KernelCall& call) {
  const float* const a = call.input(0).as_view<const float>().data();
  const float* const b = call.input(1).as_view<const float>().data();
  std::transform(a, a + call.output().size(), b, call.output().as_view<float>().data(),
                 [](float x, float y) { return std::abs(x - y); });
}

TEST(Registry, AdaptsOperandsToAUsersKernel) {
  const Tensor x = make({1, 2, 3, 4}, {2, 2});
  EXPECT_ERROR(ArgumentError, "has not been added", apply(distance_op, {}, {x, x}));
  registry().add(distance_op);
  EXPECT_ERROR(DTypeError, "no kernel for float32", apply(distance_op, {}, {x, x}));
  registry().add({.op = "distance", .layout = LayoutClass::contiguous, .alias = "mine", .function = distance_kernel});
  EXPECT_TRUE(holds(apply(distance_op, {}, {x.t(), tensor({2, 10})})[0], {2, 2}, {1, 7, 0, 6}));
  EXPECT_ERROR(AutogradError, "distance: the op has no gradient", apply(distance_op, {}, {leaf({1}), x})[0].backward());

  static const OpDef impostor{.name = "add", .shape_rule = distance_rule};
  EXPECT_ERROR(ArgumentError, "another op", registry().add(impostor));
  EXPECT_ERROR(ArgumentError, "no op is named",
               registry().add({.op = "unknown", .alias = "mine", .function = distance_kernel}));
}

TEST(Registry, FallsBackFromAContiguousKernel) {
  registry().add({.op = "hypot", .layout = LayoutClass::contiguous, .alias = "wrong", .function = distance_kernel});
  EXPECT_TRUE(holds(hypot(make({3, 3}), make({4, 4})), {2}, {1, 1}));
  EXPECT_TRUE(holds(hypot(make({3, 3}), make({4})), {2}, {5, 5}));
  registry().prefer("hypot", "simd");
  EXPECT_TRUE(holds(hypot(make({3, 3}), make({4, 4})), {2}, {5, 5}));
}

}  // namespace
}  // namespace tenslet::testing
