#pragma once

#include <functional>
#include <vector>

#include "tenslet/checkpoint.h"
#include "tenslet/schedules.h"

// Loading the parts of a checkpoint so that it can be taken back.

namespace tenslet::detail {

/// What takes each change back. An entry is added before its change is made, and the last is run first. Those of
/// Tenslet's own objects need no memory.
using UndoLog = std::vector<std::function<void()>>;

/// Stands for the `load_state_dict` of a part that notes for itself how to take a load back.
struct UndoableLoader {
  std::function<void(TensorDict, UndoLog&)> load;

  void operator()(const TensorDict& state) const {
    UndoLog log;
    load(state, log);
  }
};

/// Each takes over those of the state's tensors that nothing else refers to.
void load_undoably(optim::Optimizer& optimizer, TensorDict state, UndoLog& log);
void load_undoably(optim::lr_scheduler::LRScheduler& schedule, const TensorDict& state, UndoLog& log);

/// Loads each part's state, which has been checked. If one throws, all get back what they had.
void load_all_or_none(const std::vector<CheckpointPart>& parts, std::vector<TensorDict> states);

/// The values in a tensor of that dtype and memory order, which has no gaps and which nothing else refers to. It is the
/// source itself if that will do.
Tensor taken_over(Tensor source, DType dtype, const Strides& order);

}  // namespace tenslet::detail
