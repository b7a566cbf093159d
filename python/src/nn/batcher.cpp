#include "tenslet/batcher.h"

#include "base/fail.h"
#include "bindings.h"
#include "state_dicts.h"

namespace tenslet::python {

void bind_batcher(nb::module_& module) {
  nb::class_<Batcher::Loop>(module, "_EpochIterator")
      .def(
          "__iter__", [](Batcher::Loop& self) -> Batcher::Loop& { return self; }, nb::rv_policy::none)
      .def("__next__", [](Batcher::Loop& self) {
        std::optional<TensorList> batch = self.next();
        if (!batch) throw nb::stop_iteration();
        return to_tuple(std::move(*batch));
      });

  nb::class_<Batcher> type(module, "Batcher",
                           "Cuts tensors of equal length into batches.\n\nA loop over it gives tuples for a whole "
                           "epoch, or for the rest of one "
                           "after a state is loaded. With no `seed`, the default generator decides the order. Each "
                           "step takes `world_size * batch_size` "
                           "samples, or what is left, and gives this rank an even share.");
  def_state_methods(type);
  type.def(
          "__init__",
          [](Batcher* self, nb::handle tensors, std::int64_t batch_size, bool shuffle, bool drop_last,
             std::optional<std::uint64_t> seed, std::int64_t rank, std::int64_t world_size) {
            if (!nb::isinstance<nb::list>(tensors) && !nb::isinstance<nb::tuple>(tensors))
              detail::fail<DTypeError>("Batcher: expected a list or a tuple of tensors, got {}",
                                       nb::inst_name(tensors).c_str());
            TensorList list;
            for (const nb::handle item : tensors) list.push_back(to_tensor(item));
            std::construct_at(self, std::move(list),
                              BatcherOptions{batch_size, shuffle, drop_last, seed, rank, world_size});
          },
          "tensors"_a, "batch_size"_a = 1, nb::kw_only(), "shuffle"_a = true, "drop_last"_a = false,
          "seed"_a = nb::none(), "rank"_a = 0, "world_size"_a = 1,
          nb::sig("def __init__(self, tensors: Sequence[_Operand], batch_size: int = 1, *, shuffle: bool = True, "
                  "drop_last: bool = False, seed: int | None = None, rank: int = 0, world_size: int = 1) -> None"))
      .def(
          "__iter__", [](Batcher& self) { return Batcher::Loop(self); }, nb::keep_alive<0, 1>())
      .def("__len__", &Batcher::size, "The number of batches in a whole epoch.")
      .def_prop_ro("epoch", &Batcher::epoch, "The number of epochs that have ended.")
      .def_prop_ro("position", &Batcher::position, "The samples that all ranks have been given in this epoch.");
}

}  // namespace tenslet::python
