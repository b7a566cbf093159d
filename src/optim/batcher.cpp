#include "tenslet/batcher.h"

#include <algorithm>
#include <vector>

#include "base/fail.h"
#include "base/integer_math.h"
#include "layout/shape.h"
#include "optim/state_archive.h"
#include "tenslet/creation.h"
#include "tenslet/indexing.h"
#include "tenslet/random.h"

namespace tenslet {
namespace {

using namespace detail;

struct BatcherState {
  std::uint64_t seed = 0;
  std::int64_t epoch = 0;
  std::int64_t position = 0;
  Tensor order = {};

  void archive_in(StateArchive& archive, std::int64_t sample_count) {
    archive.field("seed", seed);
    archive.field("epoch", epoch);
    archive.field("position", position);
    archive.field("order", order, DType::int64, {sample_count});
  }
};

bool is_permutation(const Tensor& order) {
  std::vector<bool> seen(static_cast<std::size_t>(order.size()));
  for (const std::int64_t sample : order.to_vector<std::int64_t>()) {
    if (sample < 0 || sample >= order.size() || seen[static_cast<std::size_t>(sample)]) return false;
    seen[static_cast<std::size_t>(sample)] = true;
  }
  return true;
}

BatcherState read_batcher(const TensorDict& tensors, std::int64_t sample_count) {
  BatcherState state;
  StateArchive archive(tensors);
  state.archive_in(archive, sample_count);
  if (state.epoch < 0 || state.epoch > largest_count)
    archive.refuse("epoch", text("expected a count, got {}", state.epoch));
  if (state.position < 0 || state.position > sample_count)
    archive.refuse("position", text("expected 0 to {}, got {}", sample_count, state.position));
  if (state.order.defined() && !is_permutation(state.order)) archive.refuse("order", "expected each sample once");
  archive.finish("Batcher");
  return state;
}

}  // namespace

Batcher::Batcher(TensorList tensors, const BatcherOptions& options) : tensors_(std::move(tensors)), options_(options) {
  if (tensors_.empty()) fail<ShapeError>("Batcher: expected at least one tensor, got none");
  for (const Tensor& tensor : tensors_) {
    if (tensor.ndim() == 0) fail<ShapeError>("Batcher: expected tensors with an axis of samples, got shape []");
    if (tensor.size(0) != sample_count()) {
      fail<ShapeError>("Batcher: expected tensors of equal length, got shapes {} and {}", tensors_[0].shape(),
                       tensor.shape());
    }
  }
  if (options.rank < 0 || options.rank >= options.world_size)
    fail<ArgumentError>("Batcher: expected a rank from 0 up to world_size {}, got {}", options.world_size,
                        options.rank);
  if (options.batch_size < 1 || options.batch_size > largest_count / options.world_size) {
    fail<ArgumentError>("Batcher: expected a batch_size from 1 to {}, got {}", largest_count / options.world_size,
                        options.batch_size);
  }
  order_ = order_for(0);
}

Tensor Batcher::order_for(std::int64_t epoch) const {
  if (!options_.shuffle) return arange(sample_count());
  Generator generator(options_.seed, static_cast<std::uint64_t>(epoch));
  return random::permutation(sample_count(), {.generator = &generator});
}

std::optional<TensorList> Batcher::next() {
  const std::int64_t whole = options_.batch_size * options_.world_size;
  const std::int64_t count = std::min(whole, sample_count() - position_);
  if (count < (options_.drop_last ? whole : 1)) {
    order_ = order_for(epoch_ + 1);
    ++epoch_;
    position_ = 0;
    return std::nullopt;
  }

  const auto start_of = [&](std::int64_t rank) {
    return position_ + rank * (count / options_.world_size) + std::min(rank, count % options_.world_size);
  };
  const Tensor samples = order_.slice(0, start_of(options_.rank), start_of(options_.rank + 1));
  const std::int64_t reached = position_ + count;
  TensorList batch;
  for (const Tensor& tensor : tensors_) batch.push_back(take(tensor, samples, 0));
  position_ = reached;
  return batch;
}

std::int64_t Batcher::size() const {
  const std::int64_t whole = options_.batch_size * options_.world_size;
  return options_.drop_last ? sample_count() / whole : divide_up(sample_count(), whole);
}

TensorDict Batcher::state_dict() const {
  StateArchive archive;
  BatcherState{options_.seed, epoch_, position_, order_.copy()}.archive_in(archive, sample_count());
  return std::move(archive).written();
}

void Batcher::check_state_dict(const TensorDict& state) const { read_batcher(state, sample_count()); }

void Batcher::load_state_dict(const TensorDict& state) {
  const BatcherState loaded = read_batcher(state, sample_count());
  order_ = loaded.order.copy();
  options_.seed = loaded.seed;
  epoch_ = loaded.epoch;
  position_ = loaded.position;
}

}  // namespace tenslet
