#pragma once

#include <atomic>
#include <cstdint>
#include <optional>

#include "tenslet/tensor.h"

namespace tenslet {

/// A stream of random numbers (Philox4x32-10). Its whole state is a seed and a count of the draws made, so a draw has
/// the same bits at any thread count, and `Generator(g.seed(), g.draws())` resumes `g`. Threads may share one.
class Generator {
 public:
  explicit Generator(std::uint64_t seed, std::uint64_t draws = 0) : seed_(seed), draws_(draws) {}
  Generator(const Generator& other) : Generator(other.seed(), other.draws()) {}
  Generator& operator=(const Generator& other) {
    if (this != &other) {
      seed_ = other.seed();
      draws_ = other.draws();
    }
    return *this;
  }
  ~Generator() = default;

  std::uint64_t seed() const { return seed_; }
  /// How many tensors have been drawn since seeding.
  std::uint64_t draws() const { return draws_; }
  /// Counts one more draw, and returns its number.
  std::uint64_t next_draw();

 private:
  std::atomic<std::uint64_t> seed_;
  std::atomic<std::uint64_t> draws_;
};

/// The generator of draws that name none. It starts from a seed that the operating system chooses.
Generator& default_generator();

/// Restarts the default generator from `seed`.
void manual_seed(std::uint64_t seed);

struct RandomOptions {
  /// float32 for real draws and int64 for integer ones, by default.
  std::optional<DType> dtype = std::nullopt;
  Generator* generator = nullptr;
  std::optional<Device> device = std::nullopt;
};

namespace random {

/// Uniform on `[low, high)`. Throws ArgumentError unless both are finite and `low <= high`.
Tensor uniform(double low, double high, const Shape& size, const RandomOptions& options = {});

/// Normal, with mean `loc` and standard deviation `scale`, which must not be negative.
Tensor normal(double loc, double scale, const Shape& size, const RandomOptions& options = {});

/// Integers uniform on `[low, high)`, which must be a non-empty range that the dtype holds.
Tensor integers(Scalar low, Scalar high, const Shape& size, const RandomOptions& options = {});

/// The integers from 0 to `n - 1`, shuffled.
Tensor permutation(std::int64_t n, const RandomOptions& options = {});

}  // namespace random

/// `random::uniform(0, 1, shape)`.
Tensor rand(const Shape& shape, const RandomOptions& options = {});

/// `random::normal(0, 1, shape)`.
Tensor randn(const Shape& shape, const RandomOptions& options = {});

}  // namespace tenslet
