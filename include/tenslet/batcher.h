#pragma once

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <optional>

#include "tenslet/tensor.h"
#include "tenslet/tensor_dict.h"

namespace tenslet {

struct BatcherOptions {
  /// The samples in each rank's batch.
  std::int64_t batch_size = 1;
  bool shuffle = true;
  /// Leaves out the samples at the end of an epoch that do not fill a batch on every rank.
  bool drop_last = false;
  /// The order depends on this and on the epoch alone. Ranks must agree on it.
  std::uint64_t seed = 0;
  /// Each step takes `world_size * batch_size` samples, or what is left, and gives this rank an even share of them. So
  /// all ranks make the same number of steps, and a last batch is empty if there are fewer samples left than ranks.
  std::int64_t rank = 0;
  std::int64_t world_size = 1;
};

/// Cuts tensors of equal length into batches along their first axis. A loop over it runs to the end of the epoch from
/// wherever it stands, so this also serves after a checkpoint is loaded:
///
///     while (batcher.epoch() < 10) {
///       for (const TensorList& batch : batcher) train(batch[0], batch[1]);
///     }
class Batcher {
 public:
  class Iterator {
   public:
    using value_type = TensorList;
    using difference_type = std::ptrdiff_t;

    explicit Iterator(Batcher& batcher) : batcher_(&batcher), batch_(batcher.next()) {}

    const TensorList& operator*() const { return *batch_; }
    Iterator& operator++() {
      batch_.reset();
      batch_ = batcher_->next();
      return *this;
    }
    void operator++(int) { ++*this; }
    bool operator==(std::default_sentinel_t /*end*/) const { return !batch_; }

   private:
    Batcher* batcher_;
    std::optional<TensorList> batch_;
  };

  /// Shares the tensors' storage. Throws ShapeError unless there is at least one, and their first extents are equal.
  explicit Batcher(TensorList tensors, const BatcherOptions& options = {});

  /// A copy of the next samples of each tensor. At the end of an epoch it gives nothing, once, and starts the next.
  std::optional<TensorList> next();
  Iterator begin() { return Iterator(*this); }
  std::default_sentinel_t end() const { return {}; }

  /// The number of batches in a whole epoch.
  std::int64_t size() const;
  /// The number of epochs that have ended.
  std::int64_t epoch() const { return epoch_; }
  /// The number of samples that all ranks together have been given in this epoch.
  std::int64_t position() const { return position_; }

  /// The seed, the epoch, its order and the position. It is the same on every rank, and fits any batch size.
  TensorDict state_dict() const;
  /// Throws ArgumentError, which lists every missing, unexpected and misshapen key, unless the state can be loaded.
  void check_state_dict(const TensorDict& state) const;
  /// Checks, and then continues from the state. A failure changes nothing.
  void load_state_dict(const TensorDict& state);

 private:
  std::int64_t sample_count() const { return tensors_[0].size(0); }
  Tensor order_for(std::int64_t epoch) const;

  TensorList tensors_;
  BatcherOptions options_;
  std::int64_t epoch_ = 0;
  std::int64_t position_ = 0;
  Tensor order_;
};

}  // namespace tenslet
