// Replaces a built-in kernel from outside the library, switches between the two, and runs one directly.

#include <tenslet/tenslet.h>

#include <algorithm>
#include <iostream>

namespace tl = tenslet;

namespace {

int calls = 0;

// A strided kernel takes any layout. For an elementwise op, that includes the output's.
void counting_relu(const tl::KernelCall& call) {
  ++calls;
  const tl::View<const float> input = call.input().as_view<const float>();
  const tl::View<float> output = call.output().as_view<float>();
  std::transform(input.begin(), input.end(), output.begin(), [](float x) { return x <= 0 ? 0 : x; });
}

}  // namespace

int main() {
  tl::KernelRegistry& registry = tl::KernelRegistry::global();
  const tl::Tensor x = tl::tensor({-1.F, 2.F, -3.F, 4.F}, {2, 2});

  // The kernel that was added last runs, unless another alias is preferred.
  registry.add({.op = "relu", .dtype = tl::DType::float32, .alias = "counting", .function = counting_relu});
  const tl::Tensor ours = tl::relu(x.t());
  registry.prefer("relu", "simd");
  const tl::Tensor builtin = tl::relu(x.t());
  bool agree = tl::all(ours == builtin).item<bool>();

  for (const tl::Kernel& kernel : registry.find("relu", tl::Target::cpu, tl::DType::float32)) {
    const tl::Tensor output = tl::empty({2, 2});
    kernel.run({x.t()}, {output});
    agree = agree && tl::all(output == builtin).item<bool>();
    std::cout << kernel.alias << " (" << tl::to_string(kernel.layout) << "):\n" << output << '\n';
  }
  return agree && calls == 2 ? 0 : 1;
}
