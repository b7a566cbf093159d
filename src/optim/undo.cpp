#include "optim/undo.h"

#include <algorithm>
#include <new>
#include <optional>

#include "base/fail.h"
#include "base/thread_pool.h"
#include "core/copy.h"
#include "core/trace.h"
#include "core/transfer.h"
#include "io/quoting.h"
#include "layout/shape.h"
#include "tenslet/batcher.h"

namespace tenslet::detail {
namespace {

/// The least that is worth handing to another thread.
constexpr std::int64_t swap_grain_bytes = std::int64_t{512} << 10U;

void swap_from_axis(std::size_t axis, const RawTensor& first, std::byte* one, const RawTensor& second,
                    std::byte* other) {
  const std::int64_t width = itemsize(first.dtype);
  if (axis == first.shape.size()) return void(std::swap_ranges(one, one + width, other));
  for (std::int64_t index = 0; index < first.shape[axis]; ++index) {
    swap_from_axis(axis + 1, first, one + index * first.strides[axis] * width, second,
                   other + index * second.strides[axis] * width);
  }
}

/// Swaps the elements of two tensors of one shape and dtype, without allocating. The second has no gaps.
void swap_elements(const Tensor& tensor, const Tensor& dense) {
  const RawTensor& first = impl_of(tensor).raw;
  const RawTensor& second = impl_of(dense).raw;
  auto* const one = static_cast<std::byte*>(first.data);
  auto* const other = static_cast<std::byte*>(second.data);
  tensor.mark_changed();
  if (tensor.size() == 0) return;
  if (!same_steps(first.shape, first.strides, second.strides)) return swap_from_axis(0, first, one, second, other);

  const auto swap = [&](std::int64_t begin, std::int64_t end) {
    std::swap_ranges(one + begin, one + end, other + begin);
  };
  const std::int64_t bytes = tensor.size() * itemsize(first.dtype);
  try {
    parallel_for(bytes, swap_grain_bytes, swap);
  } catch (const std::bad_alloc&) {
    // The pool could not start, so nothing has been swapped.
    swap(0, bytes);
  }
}

/// Loads by swapping, so the state's tensors keep the old values and a rollback needs no third copy.
void load_in_place(const TensorDict& own, TensorDict state, UndoLog& log) {
  for (const auto& [key, destination] : own) {
    if (!state.contains(key)) continue;
    if (is_off_cpu(destination)) {
      // A GPU's memory cannot be swapped with the host's, so the old values stay beside the new ones.
      Tensor tensor = destination.detach();
      log.emplace_back([tensor, before = tensor.copy()]() mutable { tensor.assign(before); });
      tensor.assign(converted(state[key], tensor.dtype(), tensor.device()));
      continue;
    }
    const Strides& order = elements_of(destination, true).strides;
    Tensor values = taken_over(std::move(state[key]), destination.dtype(), order);
    log.emplace_back([tensor = destination, values = std::move(values)] { swap_elements(tensor, values); })();
  }
}

/// For a user's object, which is opaque: the rollback loads a deep copy of its state, since `state_dict` may alias it.
void load_over_snapshot(const CheckpointPart& part, const TensorDict& state, UndoLog& log) {
  TensorDict before;
  for (const auto& [key, tensor] : part.state_dict()) before[key] = tensor.detach().copy();
  log.emplace_back([&part, before = std::move(before)] { part.load_state_dict(before); });
  part.load_state_dict(state);
}

void load_part(const CheckpointPart& part, TensorDict state, UndoLog& log) {
  const auto& load = part.load_state_dict;
  if (const auto* const module = load.target<InPlaceLoader>()) {
    const TensorDict own = module->destinations(state);
    load_in_place(own, std::move(state), log);
  } else if (const auto* const optimizer = load.target<StateLoader<optim::Optimizer>>()) {
    load_undoably(*optimizer->object, std::move(state), log);
  } else if (const auto* const schedule = load.target<StateLoader<optim::lr_scheduler::LRScheduler>>()) {
    load_undoably(*schedule->object, state, log);
  } else if (const auto* const batcher = load.target<StateLoader<Batcher>>()) {
    log.emplace_back([own = batcher->object, before = *batcher->object]() mutable { *own = std::move(before); });
    load(state);
  } else if (const auto* const undoable = load.target<UndoableLoader>()) {
    undoable->load(std::move(state), log);
  } else {
    load_over_snapshot(part, state, log);
  }
}

/// Runs an undo action, retrying once, since a second Ctrl-C may interrupt a user's part.
bool succeeds(const std::function<void()>& undo) {
  for (int tries = 0; tries < 2; ++tries) {
    try {
      undo();
      return true;
    } catch (const std::exception&) {
      continue;
    }
  }
  return false;
}

}  // namespace

Tensor taken_over(Tensor source, DType dtype, const Strides& order) {
  const TensorSpec wanted{dtype, source.shape(), dense_strides(source.shape(), order)};
  if (source.dtype() == dtype && same_steps(wanted.shape, wanted.strides, source.strides()) && is_exclusive(source))
    return source;
  Tensor result = allocate_tensor(wanted, source.device(), "load_state_dict");
  copy_into(result, source);
  return result;
}

void load_all_or_none(const std::vector<CheckpointPart>& parts, std::vector<TensorDict> states) {
  std::vector<UndoLog> logs(parts.size());
  std::size_t reached = 0;
  try {
    for (; reached < parts.size(); ++reached) load_part(parts[reached], std::move(states[reached]), logs[reached]);
  } catch (...) {
    std::optional<std::size_t> stuck;
    for (std::size_t index = reached + 1; index-- > 0;) {
      for (UndoLog& log = logs[index]; !log.empty(); log.pop_back()) {
        // The part that threw may reject every state, so its failure to roll back must not hide its own error.
        if (!succeeds(log.back()) && index != reached) stuck = index;
      }
    }
    if (!stuck) throw;
    fail<ArgumentError>("load_checkpoint: part {} failed to load, and then part {} would not take its old state back",
                        in_quotes(parts[reached].name), in_quotes(parts[*stuck].name));
  }
}

}  // namespace tenslet::detail
