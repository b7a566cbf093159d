#pragma once

#include <functional>
#include <vector>

#include "tenslet/checkpoint.h"
#include "tenslet/schedules.h"

// Transactional loading of a checkpoint: if one part fails to load, the others are rolled back.

namespace tenslet::detail {

/// The actions that undo each change, run in reverse order. An entry is added before its change is made. The entries of
/// Tenslet's own objects allocate nothing, so a rollback works after running out of memory.
using UndoLog = std::vector<std::function<void()>>;

/// Wraps a loader that writes an undo log as an ordinary `load_state_dict` callable.
struct UndoableLoader {
  std::function<void(TensorDict, UndoLog&)> load;

  void operator()(const TensorDict& state) const {
    UndoLog log;
    load(state, log);
  }
};

/// Load a state and log how to undo it. A tensor of the state that has no other reference is adopted without a copy.
void load_undoably(optim::Optimizer& optimizer, TensorDict state, UndoLog& log);
void load_undoably(optim::lr_scheduler::LRScheduler& schedule, const TensorDict& state, UndoLog& log);

/// Loads each part's state, which has been checked. If one throws, all are rolled back.
void load_all_or_none(const std::vector<CheckpointPart>& parts, std::vector<TensorDict> states);

/// Returns the values as a dense, unshared tensor of that dtype and memory order. It copies only if `source` is not
/// one.
Tensor taken_over(Tensor source, DType dtype, const Strides& order);

}  // namespace tenslet::detail
