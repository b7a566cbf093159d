#include <memory>
#include <random>

#include "support/checks.h"

namespace tenslet::testing {
namespace {

template <class T>
void follow_a_vector(T (*make_item)(int)) {
  std::mt19937 random(1);
  detail::SmallVector<T, 3> small;
  std::vector<T> model;
  for (int step = 0; step < 5000; ++step) {
    const auto position = static_cast<std::ptrdiff_t>(random() % (model.size() + 1));
    const T item = make_item(step);
    const auto action = random() % 5;
    if (action < 2) {
      small.insert(small.begin() + position, item);
      model.insert(model.begin() + position, item);
    } else if (action == 2 && model.begin() + position != model.end()) {
      small.erase(small.begin() + position);
      model.erase(model.begin() + position);
    } else if (action == 3) {
      const std::size_t size = random() % 8;
      small.resize(size, item);
      model.resize(size, item);
    } else {
      auto copy = small;
      auto moved = std::move(copy);
      small = {item};
      small = step % 2 == 0 ? moved : std::move(moved);
    }
    ASSERT_EQ(std::vector<T>(small.begin(), small.end()), model);
  }
}

TEST(SmallVector, BehavesLikeAVector) {
  follow_a_vector<int>([](int value) { return value; });
  follow_a_vector<std::shared_ptr<int>>([](int value) { return std::make_shared<int>(value); });
}

TEST(SmallVector, BracesAreAlwaysAList) {
  EXPECT_EQ(Shape{6}.size(), 1U);
  EXPECT_EQ(Shape{}.size(), 0U);
  EXPECT_EQ(Shape(std::vector<int>{1, 2}), (Shape{1, 2}));
}

}  // namespace
}  // namespace tenslet::testing
