#include "tenslet/batcher.h"

#include "base/fail.h"
#include "bindings.h"
#include "state_dicts.h"

namespace tenslet::python {
namespace {

using detail::fail;

struct ResumableBatcher : Batcher {
  using Batcher::Batcher;

  void load_state_dict(const TensorDict& state) {
    Batcher::load_state_dict(state);
    just_loaded = true;
  }

  /// No loop has begun or gone on since a state was loaded.
  bool just_loaded = false;
};

/// Runs to the end of one epoch, and then stays exhausted.
///
/// `zip` and `islice` stop after the last batch without asking for another, which leaves the epoch open, so a new loop
/// ends it first. One that resumes from a checkpoint stands for the loop that was interrupted, and ends with it.
class EpochIterator {
 public:
  explicit EpochIterator(ResumableBatcher& batcher)
      : batcher_(&batcher), rolls_over_(!std::exchange(batcher.just_loaded, false) && batcher.position() > 0) {}

  std::optional<TensorList> next() {
    if (batcher_ == nullptr) return std::nullopt;
    const bool resumes = std::exchange(batcher_->just_loaded, false);
    const bool rolls_over = std::exchange(rolls_over_, false) && !resumes;
    std::optional<TensorList> batch = batcher_->next();
    if (!batch && rolls_over) batch = batcher_->next();
    if (!batch) batcher_ = nullptr;
    return batch;
  }

 private:
  ResumableBatcher* batcher_;
  bool rolls_over_;
};

}  // namespace

void bind_batcher(nb::module_& module) {
  nb::class_<EpochIterator>(module, "_EpochIterator")
      .def(
          "__iter__", [](EpochIterator& self) -> EpochIterator& { return self; }, nb::rv_policy::none)
      .def("__next__", [](EpochIterator& self) {
        std::optional<TensorList> batch = self.next();
        if (!batch) throw nb::stop_iteration();
        return to_tuple(std::move(*batch));
      });

  nb::class_<ResumableBatcher> type(
      module, "Batcher",
      "Cuts tensors of equal length into batches.\n\nA loop over it gives tuples, up to the end of the epoch from "
      "wherever it stands. The order depends on `seed` and the epoch alone. Each step takes `world_size * batch_size` "
      "samples, or what is left, and gives this rank an even share.");
  def_state_methods(type);
  type.def(
          "__init__",
          [](ResumableBatcher* self, nb::handle tensors, std::int64_t batch_size, bool shuffle, bool drop_last,
             std::uint64_t seed, std::int64_t rank, std::int64_t world_size) {
            if (!nb::isinstance<nb::list>(tensors) && !nb::isinstance<nb::tuple>(tensors))
              fail<DTypeError>("Batcher: expected a list or a tuple of tensors, got {}",
                               nb::inst_name(tensors).c_str());
            TensorList list;
            for (const nb::handle item : tensors) list.push_back(to_tensor(item));
            std::construct_at(self, std::move(list),
                              BatcherOptions{batch_size, shuffle, drop_last, seed, rank, world_size});
          },
          "tensors"_a, "batch_size"_a = 1, nb::kw_only(), "shuffle"_a = true, "drop_last"_a = false, "seed"_a = 0,
          "rank"_a = 0, "world_size"_a = 1,
          nb::sig("def __init__(self, tensors: Sequence[_Operand], batch_size: int = 1, *, shuffle: bool = True, "
                  "drop_last: bool = False, seed: int = 0, rank: int = 0, world_size: int = 1) -> None"))
      .def(
          "__iter__", [](ResumableBatcher& self) { return EpochIterator(self); }, nb::keep_alive<0, 1>())
      .def("__len__", &Batcher::size, "The number of batches in a whole epoch.")
      .def_prop_ro("epoch", &Batcher::epoch, "The number of epochs that have ended.")
      .def_prop_ro("position", &Batcher::position, "The samples that all ranks have been given in this epoch.");
}

}  // namespace tenslet::python
