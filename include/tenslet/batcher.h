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
  /// Seeds the shuffle of each epoch. By default it is derived from the default generator, which the first batch then
  /// advances by one draw. With several ranks, which must agree on it, the default is 0.
  std::optional<std::uint64_t> seed = std::nullopt;
  /// Each step takes `world_size * batch_size` samples, or what is left, and gives this rank an even share of them. So
  /// all ranks make the same number of steps, and a last batch is empty if there are fewer samples left than ranks.
  std::int64_t rank = 0;
  std::int64_t world_size = 1;
};

/// Cuts tensors of equal length into batches along their first axis. A loop over it runs one epoch, or the rest of one
/// after a state is loaded, so the same code resumes from a checkpoint:
///
///     while (batcher.epoch() < 10) {
///       for (const TensorList& batch : batcher) train(batch[0], batch[1]);
///     }
///
/// If a loop is left early, the next loop starts a new epoch. Peeking at only the first batch does not use up an epoch.
class Batcher {
  /// The progress through an epoch.
  struct Place {
    std::int64_t epoch = 0;
    Tensor order = {};
    /// The position that loops start from, which is 0 unless the epoch was resumed.
    std::int64_t start = 0;
    std::int64_t position = 0;
    /// How many times the epoch has been rewound to `start` after a peek.
    std::uint64_t restarts = 0;
  };

 public:
  /// One iteration over a batcher, which must outlive it. Each loop keeps its own position while another runs.
  class Loop {
   public:
    explicit Loop(Batcher& batcher);

    /// The next batch; nothing from the end of the epoch on.
    std::optional<TensorList> next();

   private:
    Batcher* batcher_;
    bool resumes_;
    /// The batcher's `moves_` and `batches_` when this loop last ran, to detect use by others.
    std::uint64_t moves_;
    std::uint64_t batches_;
    std::optional<Place> place_;
  };

  class Iterator {
   public:
    using value_type = TensorList;
    using difference_type = std::ptrdiff_t;

    explicit Iterator(Batcher& batcher) : loop_(batcher), batch_(loop_.next()) {}

    const TensorList& operator*() const { return *batch_; }
    Iterator& operator++() {
      batch_.reset();
      batch_ = loop_.next();
      return *this;
    }
    void operator++(int) { ++*this; }
    bool operator==(std::default_sentinel_t /*end*/) const { return !batch_; }

   private:
    Loop loop_;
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
  std::int64_t epoch() const { return place_.epoch; }
  /// The number of samples that all ranks together have been given in this epoch.
  std::int64_t position() const { return place_.position; }

  /// The seed, the epoch, its order and the position. It is the same on every rank, and fits any batch size.
  TensorDict state_dict() const;
  /// Throws ArgumentError, which lists every missing, unexpected and misshapen key, unless the state can be loaded.
  void check_state_dict(const TensorDict& state) const;
  /// Checks, and then continues from the state. A failure changes nothing.
  void load_state_dict(const TensorDict& state);

 private:
  std::int64_t sample_count() const { return tensors_[0].size(0); }
  /// The samples of all ranks in the next step; 0 at the end of an epoch.
  std::int64_t next_count() const;
  void start_epoch(std::int64_t epoch);
  void start_loop(bool has_company);
  std::optional<TensorList> advance();

  TensorList tensors_;
  BatcherOptions options_;
  std::uint64_t seed_ = 0;
  Place place_;
  /// No loop has started or advanced since a state was loaded.
  bool is_just_loaded_ = false;
  /// Counts the loads and the direct calls of `next`. A running loop that sees it change adopts the batcher's position.
  std::uint64_t moves_ = 0;
  std::uint64_t batches_ = 0;
};

}  // namespace tenslet
