// The cost of one call on a 4 x 4 tensor: nanoseconds, and calls to malloc.

#include <benchmark/benchmark.h>
#include <tenslet/tenslet.h>

#include <cstdlib>
#include <new>

namespace tl = tenslet;

namespace {
std::int64_t allocations = 0;
}  // namespace

// The linker sends every call to malloc here, and `new` is replaced so that it makes such a call.
extern "C" void* __real_malloc(std::size_t bytes);
extern "C" void* __wrap_malloc(std::size_t bytes) {
  ++allocations;
  return __real_malloc(bytes);
}

[[gnu::noinline]] void* operator new(std::size_t bytes) {
  void* const memory = __wrap_malloc(bytes);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }

namespace {

template <class Call>
void add(const char* name, const Call& call) {
  benchmark::RegisterBenchmark(name, [call](benchmark::State& state) {
    call();
    const std::int64_t before = allocations;
    while (state.KeepRunning()) benchmark::DoNotOptimize(call());
    state.counters["allocations"] = {static_cast<double>(allocations - before), benchmark::Counter::kAvgIterations};
  });
}

bool add_all() {
  const tl::Tensor x = tl::randn({4, 4});
  const tl::Tensor y = tl::randn({4, 4});
  const tl::Tensor row = tl::randn({4});
  const tl::Tensor large = tl::empty({4096, 4096});
  const tl::Tensor leaf = tl::randn({4, 4}).set_requires_grad();
  add("add", [=] { return x + y; });
  add("broadcast add", [=] { return x + row; });
  add("scalar multiply", [=] { return x * 2; });
  add("reshape", [=] { return x.reshape({2, 8}); });
  add("slice", [=] { return x.slice(0, 1, 3); });
  add("slice of 4096 x 4096", [=] { return large.slice(0, 1, 3); });
  add("sum", [=] { return tl::sum(x); });
  add("matmul", [=] { return tl::matmul(x, y); });
  add("tanh", [=] { return tl::tanh(x); });
  add("forward and backward of sum(x * x)", [=] {
    tl::sum(leaf * leaf).backward();
    return leaf.grad();
  });
  return true;
}

const bool registered = add_all();

}  // namespace
