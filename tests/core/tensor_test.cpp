#include <thread>

#include "core/tensor_impl.h"
#include "support/checks.h"

namespace tenslet::testing {
namespace {

// Assigning to a temporary view would rebind a handle and write nothing.
static_assert(!std::is_assignable_v<Tensor, Tensor> && std::is_assignable_v<Tensor&, Tensor>);

TEST(Storage, TakesOverAMovedVector) {
  std::vector<double> values{1, 2, 3, 4};
  const double* const address = values.data();
  const Tensor x = tensor(std::move(values), {2, -1});
  EXPECT_EQ(x.data(), address);
  EXPECT_TRUE(holds(x, {2, 2}, {1, 2, 3, 4}));
  EXPECT_EQ(tensor(std::vector{true, false}).to_vector<bool>(), (std::vector{true, false}));
}

TEST(Storage, KeepsItsOwnerUntilTheLastViewIsGone) {
  auto owner = std::make_shared<std::array<int, 3>>(std::array{1, 2, 3});
  const std::weak_ptr<void> watcher = owner;
  Tensor view = borrow(owner->data() + 2, {3}, {.strides = Strides{-1}, .owner = owner}).slice(0, 1);
  owner = nullptr;
  EXPECT_TRUE(holds(view, {2}, {2, 1}));
  EXPECT_EQ(view.offset(), 1);
  view = Tensor();
  EXPECT_TRUE(watcher.expired());
}

TEST(Storage, RefusesMemoryThatItCannotRead) {
  alignas(8) std::array<std::byte, 16> bytes{};
  EXPECT_ERROR(ArgumentError, "aligned", borrow(bytes.data() + 1, DType::float32, {2}));
  EXPECT_ERROR(ArgumentError, "null", borrow(nullptr, DType::float32, {2}));
}

TEST(Storage, AnyByteButZeroIsTrue) {
  std::array<std::uint8_t, 3> bytes{0, 2, 255};
  const Tensor flags = borrow(bytes.data(), DType::boolean, {3});
  EXPECT_TRUE(holds(sum(flags), {}, {2}));
  EXPECT_TRUE(holds(flags == true, {3}, {0, 1, 1}));
  EXPECT_TRUE(holds(~flags, {3}, {1, 0, 0}));
}

TEST(Temporaries, AreReusedOnlyIfNobodyElseCanSeeThem) {
  const auto address = [](const Tensor& tensor) { return detail::impl_of(tensor).raw.data; };
  Tensor temporary = ones({4});
  const void* const first = address(temporary);
  const std::uint64_t first_id = temporary.id();
  const Tensor result = std::move(temporary) + 1;
  EXPECT_EQ(address(result), first);
  EXPECT_NE(result.id(), first_id);

  Tensor viewed = ones({4});
  const Tensor view = viewed.flip();
  EXPECT_TRUE(holds(std::move(viewed) + 1, {4}, Values(4, 2)));
  EXPECT_TRUE(holds(view, {4}, Values(4, 1)));

  Tensor exported = ones({4});
  const void* const known = exported.data();
  EXPECT_NE(address(-std::move(exported)), known);

  std::vector<float> mine{1, 1};
  EXPECT_TRUE(holds(-borrow(mine.data(), {2}), {2}, {-1, -1}));
  EXPECT_EQ(mine[0], 1);
}

TEST(Outputs, TakeTheirInputsMemoryOrder) {
  const Tensor channels_last = ones({2, 5, 7, 3}).permute({0, 3, 1, 2});
  EXPECT_EQ((channels_last + ones({3, 1, 1})).strides(), channels_last.strides());
  EXPECT_EQ(softmax(channels_last.flip(), 1).strides(), channels_last.strides());
  EXPECT_EQ(channels_last.astype(DType::int8).strides(), channels_last.strides());
  EXPECT_EQ(sum(channels_last, 0).strides(), channels_last.select(0, 0).strides());
  EXPECT_TRUE(channels_last.copy().is_contiguous());
}

TEST(Threads, CanReadOneTensorAtOnce) {
  const Tensor x = ones({300, 300});
  std::atomic<int> wrong = 0;
  {
    std::vector<std::jthread> readers(4);
    for (std::jthread& reader : readers) {
      reader = std::jthread([&] {
        for (int time = 0; time < 20; ++time) wrong += sum(x.t() * 2).item<int>() == 180000 ? 0 : 1;
      });
    }
  }
  EXPECT_EQ(wrong, 0);
}

TEST(Printing, AlignsColumnsAndShortensLargeTensors) {
  EXPECT_EQ(to_string(make({1, -2.5, NAN, 40}, {2, 2})),
            "tensor([[ 1.0000, -2.5000],\n        [    nan, 40.0000]], dtype=float32)");
  EXPECT_EQ(to_string(arange(2000)), "tensor([   0,    1,    2, ..., 1997, 1998, 1999], shape=[2000], dtype=int64)");
  EXPECT_EQ(to_string(leaf({3}, {})), "tensor(3., dtype=float32, requires_grad=true)");
  EXPECT_EQ(to_string(make({1e-9})), "tensor([1.0000e-09], dtype=float32)");
  EXPECT_EQ(to_string(zeros({0, 3}, DType::boolean)), "tensor([], shape=[0, 3], dtype=bool)");
  Shape many_axes;
  many_axes.resize(32, 2);
  EXPECT_LT(to_string(ones({}).broadcast_to(many_axes)).size(), 200'000U);
}

}  // namespace
}  // namespace tenslet::testing
