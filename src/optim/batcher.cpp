#include "tenslet/batcher.h"

#include <algorithm>
#include <vector>

#include "base/fail.h"
#include "base/integer_math.h"
#include "layout/shape.h"
#include "optim/state_archive.h"
#include "tenslet/creation.h"
#include "tenslet/indexing.h"
#include "tenslet/manipulation.h"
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

/// With several ranks the default generator is not used, since each rank has its own and they may differ.
bool follows_default_generator(const BatcherOptions& options) {
  return options.shuffle && !options.seed && options.world_size == 1;
}

/// Reads the default generator without advancing it, so batchers made together shuffle alike and their batches pair up.
std::uint64_t seed_for(const BatcherOptions& options) {
  if (!follows_default_generator(options)) return options.seed.value_or(0);
  // The multiplier, 2^64 over the golden ratio, keeps small (seed, draw count) pairs from colliding.
  return default_generator().seed() + (default_generator().draws() + 1) * 0x9E3779B97F4A7C15U;
}

Tensor shuffled_range(std::int64_t count, std::uint64_t seed, std::int64_t epoch) {
  Generator generator(seed, static_cast<std::uint64_t>(epoch));
  return random::permutation(count, {.generator = &generator});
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
  seed_ = seed_for(options);
  start_epoch(0);
}

std::int64_t Batcher::next_count() const {
  const std::int64_t whole = options_.batch_size * options_.world_size;
  const std::int64_t count = std::min(whole, sample_count() - place_.position);
  return options_.drop_last && count < whole ? 0 : count;
}

void Batcher::start_epoch(std::int64_t epoch) {
  place_ = {epoch, options_.shuffle ? shuffled_range(sample_count(), seed_, epoch) : arange(sample_count())};
}

void Batcher::start_loop(bool has_company) {
  if (place_.position == 0) return;
  // `zip` and `islice` stop after the last batch without asking for another, so a finished epoch may still be open.
  const std::int64_t taken = place_.position - place_.start;
  if (next_count() == 0 || taken > options_.batch_size * options_.world_size) return start_epoch(place_.epoch + 1);
  if (taken == 0) return;

  // The previous loop only peeked at the first batch, so rewind. After the first peek the order is unchanged. Later
  // peeks, and loops that run side by side, reshuffle so that they get different samples.
  if (options_.shuffle && (place_.restarts > 0 || has_company)) {
    const Tensor rest = place_.order.slice(0, place_.start, sample_count());
    const Tensor shuffle = shuffled_range(rest.size(), ~seed_ + place_.restarts, place_.epoch);
    place_.order = concat({place_.order.slice(0, 0, place_.start), take(rest, shuffle, 0)});
  }
  place_.position = place_.start;
  ++place_.restarts;
}

std::optional<TensorList> Batcher::advance() {
  is_just_loaded_ = false;
  const std::int64_t count = next_count();
  if (count == 0) {
    start_epoch(place_.epoch + 1);
    return std::nullopt;
  }

  const std::int64_t position = place_.position;
  const auto start_of = [&](std::int64_t rank) {
    return position + rank * (count / options_.world_size) + std::min(rank, count % options_.world_size);
  };
  const Tensor samples = place_.order.slice(0, start_of(options_.rank), start_of(options_.rank + 1));
  TensorList batch;
  for (const Tensor& tensor : tensors_) batch.push_back(take(tensor, samples.to(tensor.device()), 0));
  // Advance the default generator, so that a batcher made later shuffles differently.
  if (follows_default_generator(options_) && place_.epoch == 0 && position == 0 && place_.restarts == 0)
    default_generator().next_draw();
  place_.position = position + count;
  ++batches_;
  return batch;
}

std::optional<TensorList> Batcher::next() {
  ++moves_;
  return advance();
}

Batcher::Loop::Loop(Batcher& batcher)
    : batcher_(&batcher),
      resumes_(std::exchange(batcher.is_just_loaded_, false)),
      moves_(batcher.moves_),
      batches_(batcher.batches_) {}

std::optional<TensorList> Batcher::Loop::next() {
  if (batcher_ == nullptr) return std::nullopt;
  const bool was_moved = std::exchange(moves_, batcher_->moves_) != batcher_->moves_;
  if (!was_moved && place_) batcher_->place_ = *place_;
  if (!was_moved && !place_ && !resumes_) batcher_->start_loop(batches_ != batcher_->batches_);
  place_ = batcher_->place_;

  std::optional<TensorList> batch = batcher_->advance();
  place_ = batcher_->place_;
  if (!batch) batcher_ = nullptr;
  return batch;
}

std::int64_t Batcher::size() const {
  const std::int64_t whole = options_.batch_size * options_.world_size;
  return options_.drop_last ? sample_count() / whole : divide_up(sample_count(), whole);
}

TensorDict Batcher::state_dict() const {
  StateArchive archive;
  BatcherState{seed_, place_.epoch, place_.position, place_.order.copy()}.archive_in(archive, sample_count());
  return std::move(archive).written();
}

void Batcher::check_state_dict(const TensorDict& state) const { read_batcher(state, sample_count()); }

void Batcher::load_state_dict(const TensorDict& state) {
  const BatcherState loaded = read_batcher(state, sample_count());
  place_ = {loaded.epoch, loaded.order.copy(), loaded.position, loaded.position};
  seed_ = loaded.seed;
  is_just_loaded_ = true;
  ++moves_;
}

}  // namespace tenslet
