#include "allocations/heap.h"

#include <cstdlib>
#include <new>
#include <utility>

// The linker sends every call to malloc here, and `new` is replaced so that it makes such a call.
extern "C" void* __real_malloc(std::size_t bytes);
extern "C" void* __wrap_malloc(std::size_t bytes) {
  using namespace tenslet::testing;
  const bool is_refused = allocations++ >= first_refused || std::cmp_greater(bytes, largest_allowed.load());
  return is_refused ? nullptr : __real_malloc(bytes);
}

void* operator new(std::size_t bytes) {
  void* const memory = __wrap_malloc(bytes);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }
