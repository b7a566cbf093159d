#include "support/checks.h"
#include "tenslet/op_attributes.h"

namespace tenslet::testing {
namespace {

using namespace indexing;

template <class T>
concept Writable = requires(T&& tensor) { std::forward<T>(tensor).assign(0); };

class Indexing : public ::testing::Test {
 protected:
  Tensor x = arange(12).view({3, 4});
};

TEST_F(Indexing, CallSyntaxGivesViews) {
  EXPECT_TRUE(holds(x(1, 2), {}, {6}));
  EXPECT_TRUE(holds(x(_, -1), {3}, {3, 7, 11}));
  EXPECT_TRUE(holds(x(Slice{1, _}, Slice{_, _, -2}), {2, 2}, {7, 5, 11, 9}));
  EXPECT_TRUE(holds(x(newaxis, ellipsis, std::size_t{0}), {1, 3}, {0, 4, 8}));
  x(0, Slice{1, 3}) += 10;
  EXPECT_TRUE(holds(x(0), {4}, {0, 11, 12, 3}));
  EXPECT_ERROR(IndexError, "out of range for axis 0", x(UINT64_MAX));
}

TEST_F(Indexing, TensorsSelectCopiesThatCannotBeWrittenByMistake) {
  const Tensor rows = tensor({2, 0});
  EXPECT_TRUE(holds(x(rows, Slice{_, 2}), {2, 2}, {8, 9, 0, 1}));
  EXPECT_TRUE(holds(x(rows, rows), {2}, {10, 0}));
  EXPECT_TRUE(holds(x(x > 9), {2}, {10, 11}));
  static_assert(Writable<decltype(x(0, _))> && !Writable<decltype(x(rows))>);
}

TEST_F(Indexing, PutWritesInPlace) {
  const Tensor column = x(_, 1);
  index_put(x, {tensor({0, -1, 0}), 1}, tensor({20.5F, 30.F, 40.F}));
  index_put(x, {x == 5}, -1);
  EXPECT_TRUE(holds(column, {3}, {40, -1, 30}));
  EXPECT_EQ(x.version(), 2U);
}

TEST_F(Indexing, EveryKernelChecksIndicesBeforeItWrites) {
  const Settings settings;
  for (const char* alias : {"reference", "simd"}) {
    KernelRegistry::global().prefer(alias);
    for (const std::int64_t index : {std::int64_t{4}, std::int64_t{-5}, INT64_MIN, INT64_MAX}) {
      const std::string words = "index " + std::to_string(index) + " is out of range for axis 1, of extent 4";
      const Tensor indices = tensor({std::int64_t{0}, index});
      EXPECT_ERROR(IndexError, words, index_put(x, {0, indices}, 7));
      EXPECT_ERROR(IndexError, words, x(tensor({0}), indices));
      EXPECT_ERROR(IndexError, words, scatter_add(x, indices.unsqueeze(0), 1, 1));
    }
    EXPECT_TRUE(agrees(x.flatten(), arange(12)));
    EXPECT_ERROR(ArgumentError, "expected 5 true elements in the mask, got 2",
                 apply(KernelRegistry::global().op("masked_select"), CountAttributes{5}, {x, x > 9}));
  }
}

TEST(IndexingGradients, CountRepeatsWhenReadAndTheLastWhenStored) {
  const Tensor y = leaf({1});
  const Tensor twice = tensor({0, 0});
  EXPECT_TRUE(holds(grad(y(twice)(0), {y})[0], {1}, {1}));
  EXPECT_TRUE(holds(grad(sum(y(twice)), {y})[0], {1}, {2}));

  const Tensor values = leaf({3, 4});
  const Tensor filled = zeros({2});
  index_put(filled, {twice}, values);
  EXPECT_TRUE(holds(grad(filled * filled, {values})[0], {2}, {0, 8}));
}

TEST(ComplexTensors, ShareMemoryWithTheStandardType) {
  // Such a number is aligned only as its parts are.
  alignas(16) std::array<float, 5> memory{0, 1, 2, 3, 4};
  const Tensor z = borrow(reinterpret_cast<std::complex<float>*>(&memory[1]), {2}).flip();
  EXPECT_EQ(sum(z.copy() * std::complex<double>(0, 1)).item<Complex>(), Complex(-6, 4));
  imag(z).assign(9);
  EXPECT_EQ(memory, (std::array<float, 5>{0, 1, 9, 3, 9}));
  EXPECT_EQ(z.as_view<const std::complex<float>>()(0), std::complex<float>(3, 9));
  EXPECT_ERROR(DTypeError, "expected a real number, got (3+9j)", z(0).item<double>());
}

}  // namespace
}  // namespace tenslet::testing
