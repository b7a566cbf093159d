#include "core/replacement.h"

#include <cstdint>
#include <mutex>
#include <unordered_map>

#include "base/fork_safe_mutex.h"
#include "base/immortal.h"
#include "core/tensor_impl.h"

namespace tenslet::detail {
namespace {

/// The handles that `follow` has given out, by id.
struct Followers {
  ForkSafeMutex mutex;
  std::unordered_map<std::uint64_t, std::weak_ptr<Tensor>> handles;
  std::size_t pruned_size = 0;
};

Followers& followers() {
  return immortal([] { return Followers(); });
}

std::shared_ptr<Tensor> follower_of(std::uint64_t id) {
  Followers& all = followers();
  const std::lock_guard lock(all.mutex);
  const auto found = all.handles.find(id);
  return found == all.handles.end() ? nullptr : found->second.lock();
}

}  // namespace

void replace_data(Tensor& handle, const Tensor& values) {
  TensorImpl& old = impl_of(handle);
  const TensorImpl& given = impl_of(values);
  const bool is_alike =
      handle.shape() == values.shape() && handle.dtype() == values.dtype() && handle.device() == values.device();
  if (is_alike && old.storage == given.storage && handle.offset() == values.offset() &&
      handle.strides() == values.strides())
    return;

  Tensor replacement = values.detach();
  impl_of(replacement).id = handle.id();
  if (is_alike) {
    impl_of(replacement).grad = old.grad;
  } else {
    replacement.set_requires_grad(handle.requires_grad());
  }
  if (const std::shared_ptr<Tensor> follower = follower_of(handle.id())) *follower = replacement;
  old.id = 0;
  handle.mark_changed();
  handle = std::move(replacement);
}

std::shared_ptr<const Tensor> follow(const Tensor& tensor) {
  Followers& all = followers();
  const std::lock_guard lock(all.mutex);
  if (all.handles.size() > 2 * all.pruned_size) {
    std::erase_if(all.handles, [](const auto& entry) { return entry.second.expired(); });
    all.pruned_size = all.handles.size();
  }
  std::weak_ptr<Tensor>& known = all.handles[tensor.id()];
  std::shared_ptr<Tensor> handle = known.lock();
  if (handle == nullptr) known = handle = std::make_shared<Tensor>(tensor);
  return handle;
}

}  // namespace tenslet::detail
