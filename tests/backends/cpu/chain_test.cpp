#include "support/chains.h"
#include "support/checks.h"
#include "support/layouts.h"

namespace tenslet::testing {
namespace {

using detail::ChainAttributes;
using detail::elementwise_chain_op;

/// Equal everywhere, in the signs of zeros too. The bits of a NaN depend on its place in a vector.
AssertionResult is_same(const Tensor& actual, const Tensor& expected) {
  const Tensor wanted = expected.broadcast_to(actual.shape());
  AssertionResult result = agrees(actual, wanted);
  if (!result || !is_floating(actual.dtype())) return result;
  return agrees(signbit(actual) & ~isnan(actual), signbit(wanted) & ~isnan(wanted));
}

template <class List>
auto pick(const List& list, std::mt19937_64& random) {
  return list[random() % list.size()];
}

TensorList random_inputs(const Shape& shape, std::mt19937_64& random) {
  const DType usual = pick(all_dtypes, random);
  TensorList inputs;
  for (std::size_t count = 1 + random() % 8; inputs.size() < count;) {
    Shape own = shape;
    if (!inputs.empty()) {
      for (std::int64_t& extent : own) extent = random() % 3 == 0 ? 1 : extent;
      while (!own.empty() && random() % 4 == 0) own.erase(own.begin());
    }
    const DType dtype = random() % 4 == 0 ? pick(all_dtypes, random) : usual;
    inputs.push_back(random_tensor(own, dtype, pick(all_layouts, random), {.extremes = true}, random));
  }
  return inputs;
}

void add_random_steps(ChainRecorder& chain, std::size_t count, const std::vector<const OpDef*>& ops,
                      std::mt19937_64& random) {
  while (chain.chain().steps.size() < count) {
    const OpDef& op = *pick(ops, random);
    detail::SmallVector<std::size_t, 3> operands;
    while (std::ssize(operands) < op.input_count) operands.push_back(random() % chain.values().size());
    operands[random() % operands.size()] = chain.values().size() - 1;
    try {
      if (op.name == "copy" || random() % 8 == 0) {
        chain.cast(operands[0], pick(all_dtypes, random));
      } else {
        chain.add(op.name, operands, op.input_count == 1 ? ParameterAttributes{0.3} : Attributes());
      }
    } catch (const DTypeError&) {  // NOLINT(bugprone-empty-catch): another op is drawn.
    }
  }
}

TEST(Chain, HasTheBitsOfItsStepsOnRandomChains) {
  const Settings settings;
  detail::register_chain();
  std::vector<const OpDef*> ops;
  for (const std::string& name : KernelRegistry::global().ops()) {
    const OpDef& op = KernelRegistry::global().op(name);
    // Most ops are unary, so the others are listed several times. These two would show the bits of a NaN.
    if (op.flags.elementwise && &op != &elementwise_chain_op && name != "signbit" && name != "copysign")
      ops.insert(ops.end(), static_cast<std::size_t>(std::int64_t{op.input_count} * op.input_count), &op);
  }
  const std::vector<Shape> shapes{{}, {1}, {128}, {700}, {3, 5, 7}, {2, 41, 24}, {67, 130}, {2, 3, 4, 5, 6}};
  std::mt19937_64 random(6);
  for (int trial = 0; trial < 1500; ++trial) {
    set_simd_target(pick(simd_targets(), random));
    ChainRecorder chain(random_inputs(pick(shapes, random), random));
    add_random_steps(chain, 1 + random() % (trial % 16 == 0 ? detail::max_chain_steps : 5), ops, random);
    ASSERT_TRUE(is_same(chain.fused(), chain.values().back()))
        << "trial " << trial << ": " << Attributes(chain.chain()).to_string();
  }
}

TEST(Chain, TakesMoreLayoutsThanThePlannerHasSlots) {
  const Settings settings;
  std::mt19937_64 random(1);
  TensorList inputs;
  for (const Layout layout : all_layouts)
    inputs.push_back(random_tensor({9, 70, 65}, DType::float32, layout, {}, random));
  ChainRecorder chain(inputs);
  std::size_t total = 0;
  for (std::size_t input = 1; input < inputs.size(); ++input) total = chain.add("subtract", {input, total});
  for (const int threads : {1, 3}) {
    set_num_threads(threads);
    EXPECT_TRUE(is_same(chain.fused(), chain.values().back()));
  }
}

TEST(Chain, RoundsIntegersAndIntermediatesToSixteenBits) {
  // 2049 rounds to 2048 in float16, and so does 2048 + 1.
  ChainRecorder chain({make({1}, {-1}, DType::float16), make({2049}, {-1}, DType::int32)});
  chain.add("add", {chain.add("add", {0, 1}), 0});
  EXPECT_TRUE(holds(chain.fused(), {1}, {2048}));
}

TEST(Chain, RunsInPlaceAndInAGivenOrder) {
  std::mt19937_64 random(2);
  const Tensor x = random_contiguous({300, 24}, DType::float32, {}, random);
  const Tensor bias = random_contiguous({24}, DType::float32, {}, random);
  ChainRecorder chain({x, bias});
  chain.add("multiply", {chain.add("tanh", {chain.add("add", {0, 1})}), 0});

  const Tensor transposed = apply(elementwise_chain_op, ChainAttributes{chain.chain().steps, {1, 2}}, {x, bias})[0];
  EXPECT_EQ(transposed.strides(), (Strides{1, 300}));
  EXPECT_TRUE(is_same(transposed, chain.values().back()));

  KernelRegistry::global().find("elementwise_chain", Target::cpu, x.dtype())[0].run({x, bias}, {x}, chain.chain());
  EXPECT_TRUE(is_same(x, chain.values().back()));
}

TEST(Chain, RefusesStepsThatDoNotFit) {
  detail::register_chain();
  const auto run = [](const std::vector<detail::ChainStep>& steps) {
    return apply(elementwise_chain_op, ChainAttributes{steps}, {ones({3})});
  };
  EXPECT_ERROR(ArgumentError, "expected 1 to 32 steps", run({}));
  EXPECT_ERROR(ArgumentError, "built-in elementwise kernel, got sum", run({{.op = "sum", .operands = {0}}}));
  EXPECT_ERROR(ArgumentError, "expected 2 operands for add", run({{.op = "add", .operands = {0}}}));
  EXPECT_ERROR(ArgumentError, "operands below 1", run({{.op = "add", .operands = {0, 1}}}));
  EXPECT_ERROR(DTypeError, "give bool", run({{.op = "less", .operands = {0, 0}}}));
}

}  // namespace
}  // namespace tenslet::testing
