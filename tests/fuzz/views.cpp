// Takes any sequence of views of one storage, and reads and writes through them. The storage has a shadow, which is
// changed one element at a time by address, and the two must stay equal.

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <span>

#include "tenslet/binary.h"
#include "tenslet/creation.h"
#include "tenslet/reduction.h"

namespace tenslet {
namespace {

constexpr std::int64_t largest_view = 1024;
constexpr int most_steps = 40;
/// Values stay below this, so that the sum of two is exact in every dtype.
constexpr int modulus = 50;

using Values = std::vector<std::int64_t>;

void require(bool condition) {
  if (!condition) std::abort();
}

class Choices {
 public:
  explicit Choices(std::span<const std::uint8_t> bytes) : bytes_(bytes) {}

  bool has_more() const { return position_ < bytes_.size(); }
  std::size_t below(std::size_t count) { return (has_more() ? bytes_[position_++] : 0U) % count; }

  /// Small as a rule, and now and then at the edge of some range.
  std::int64_t integer() {
    constexpr std::int64_t most = std::numeric_limits<std::int64_t>::max();
    constexpr std::array<std::int64_t, 8> edges{most, -most - 1, most / 2 + 1, -most, 1LL << 31U, 1LL << 32U, 64, 129};
    const std::size_t choice = below(256);
    return choice < edges.size() ? edges[choice] : static_cast<std::int64_t>(choice % (choice < 200 ? 6 : 24)) - 2;
  }

  /// Nearly always one that the tensor has.
  std::int64_t axis(const Tensor& x) {
    return below(16) == 0 || x.ndim() == 0 ? integer()
                                           : static_cast<std::int64_t>(below(2 * x.shape().size())) - x.ndim();
  }

  Shape integers() {
    Shape list;
    for (std::size_t count = below(6); count > 0; --count) list.push_back(integer());
    return list;
  }

 private:
  std::span<const std::uint8_t> bytes_;
  std::size_t position_ = 0;
};

/// The place in the storage of each element, in row-major order.
std::vector<std::size_t> places_of(const Tensor& view) {
  std::vector<std::size_t> places;
  for (std::int64_t element = 0; element < view.size(); ++element) {
    std::int64_t place = view.offset();
    std::int64_t rest = element;
    for (std::size_t axis = view.shape().size(); axis-- > 0; rest /= view.shape()[axis])
      place += rest % view.shape()[axis] * view.strides()[axis];
    places.push_back(static_cast<std::size_t>(place));
  }
  return places;
}

Tensor view_of(const Tensor& x, Choices& choices) {
  const std::array numbers{choices.axis(x), choices.integer(), choices.integer(), choices.integer()};
  const auto [axis, first, second, third] = numbers;
  switch (choices.below(13)) {
    case 0: return x.view(choices.integers());
    case 1: return x.slice(axis, first, second, third);
    case 2: return x.slice(axis, std::nullopt, std::nullopt, first);
    case 3: return x.select(axis, first);
    case 4: return x.unsqueeze(axis).squeeze(first);
    case 5: return x.transpose(axis, choices.axis(x));
    case 6: return x.permute(choices.integers());
    case 7: return x.flip(axis);
    case 8: return x.unfold(axis, first, second);
    case 9: return x.sliding_window(axis, first, second);
    case 10: return x.broadcast_to(choices.integers());
    case 11: return x.diagonal(first, axis, choices.axis(x));
    default: const Shape shape = choices.integers(); return x.as_strided(shape, choices.integers(), first);
  }
}

class ShadowedStorage {
 public:
  ShadowedStorage(DType dtype, std::int64_t size)
      : views_{(arange(size) % modulus).astype(dtype)}, shadow_(views_[0].to_vector<std::int64_t>()) {}

  void step(Choices& choices) {
    const Tensor x = views_[choices.below(views_.size())];
    const Tensor y = views_[choices.below(views_.size())];
    const std::size_t action = choices.below(8);
    if (action == 0) return check_sum(x, choices.axis(x));
    if (action <= 2) return write(x, y, action == 2);
    const Tensor view = view_of(x, choices);
    if (view.size() > largest_view ||
        std::ranges::any_of(view.shape(), [](auto extent) { return extent > largest_view; }))
      return;
    require(view.to_vector<std::int64_t>() == values_of(view));
    views_.push_back(view);
  }

  void check() const { require(views_[0].to_vector<std::int64_t>() == shadow_); }

 private:
  Values values_of(const Tensor& view) const {
    Values values;
    for (const std::size_t place : places_of(view)) values.push_back(shadow_.at(place));
    return values;
  }

  void check_sum(const Tensor& x, std::int64_t axis) const {
    if (x.size() == 0) return;
    const Values sums = sum(x.astype(DType::int32), axis).to_vector<std::int64_t>();
    const Values values = values_of(x.unsqueeze(-1).transpose(axis < 0 ? axis - 1 : axis, -1));
    Values expected(sums.size());
    for (std::size_t index = 0; index < values.size(); ++index)
      expected.at(index / static_cast<std::size_t>(x.size(axis))) += values[index];
    require(sums == expected);
  }

  void write(Tensor destination, const Tensor& source, bool adds) {
    const Values values = values_of(source.broadcast_to(destination.shape()));
    adds ? (destination += source) %= modulus : destination.assign(source);
    const std::vector<std::size_t> places = places_of(destination);
    for (std::size_t index = 0; index < places.size(); ++index) {
      std::int64_t& element = shadow_.at(places[index]);
      element = ((adds ? element : 0) + values[index]) % modulus;
    }
  }

  std::vector<Tensor> views_;
  Values shadow_;
};

}  // namespace
}  // namespace tenslet

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace tenslet;
  constexpr std::array dtypes{DType::int8,     DType::uint16,  DType::int32,  DType::int64,
                              DType::bfloat16, DType::float32, DType::float64};
  constexpr std::array<std::int64_t, 5> sizes{1, 24, 60, 289, 720};
  Choices choices({data, size});
  const DType dtype = dtypes[choices.below(dtypes.size())];
  ShadowedStorage storage(dtype, sizes[choices.below(sizes.size())]);
  for (int step = 0; step < most_steps && choices.has_more(); ++step) {
    try {
      storage.step(choices);
    } catch (const Error&) {
      // A refused step must have changed nothing.
      storage.check();
    }
  }
  storage.check();
  return 0;
}
