#include "tenslet/kernel_call.h"

#include "base/allocator.h"
#include "base/fail.h"
#include "base/thread_pool.h"

namespace tenslet {

Scratch::Scratch(std::int64_t bytes) : data_(local_), bytes_(static_cast<std::size_t>(bytes)) {
  if (bytes_ > sizeof(local_)) data_ = static_cast<std::byte*>(detail::allocate_block(bytes_));
}

Scratch::~Scratch() {
  if (data_ != local_) detail::free_block(data_, bytes_);
}

// These are members, though the CPU has one pool, because another target's context will carry a queue.
// NOLINTBEGIN(readability-convert-member-functions-to-static)

void KernelContext::parallel_for(std::int64_t count, std::int64_t grain, detail::RangeBody body) const {
  detail::parallel_for(count, grain, body);
}

int KernelContext::thread_count() const { return detail::wanted_threads(); }

// NOLINTEND(readability-convert-member-functions-to-static)

void detail::check_element_type(DType asked, DType actual) {
  if (asked != actual) fail<DTypeError>("as_view: asked for {} elements of a {} tensor", asked, actual);
}

}  // namespace tenslet
