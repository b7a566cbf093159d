// Adds an op from outside the library: sincos(x, frequency), which has an attribute, two outputs and a gradient.

#include <tenslet/tenslet.h>

#include <cmath>
#include <iostream>

namespace tl = tenslet;

namespace {

struct SinCosAttributes {
  double frequency = 1;

  auto fields() const { return std::tie(frequency); }
};

void shape_rule(tl::ShapeContext& context) {
  const tl::TensorSpec& x = context.input();
  context.add_output(x.dtype, x.shape);
  context.add_output(x.dtype, x.shape);
}

// It is written in public ops, so the op has second and higher derivatives too.
void gradient(tl::GradientContext& context) {
  const double frequency = context.attributes<SinCosAttributes>().frequency;
  context.set(0, (context.grad(0) * context.output(1) - context.grad(1) * context.output(0)) * frequency);
}

const tl::OpDef sincos_op{.name = "sincos", .shape_rule = shape_rule, .gradient = gradient, .keep = tl::Keep::outputs};

// It is registered for contiguous operands, so Tenslet copies any other view for it.
template <class T>
void kernel(const tl::KernelCall& call) {
  const auto frequency = static_cast<T>(call.attributes<SinCosAttributes>().frequency);
  const T* const x = call.input().as_view<const T>().data();
  T* const sines = call.output(0).as_view<T>().data();
  T* const cosines = call.output(1).as_view<T>().data();
  call.context().parallel_for(call.input().size(), 4096, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t index = begin; index < end; ++index) {
      sines[index] = std::sin(frequency * x[index]);
      cosines[index] = std::cos(frequency * x[index]);
    }
  });
}

template <class T>
tl::Kernel kernel_for() {
  return {.op = "sincos",
          .dtype = tl::dtype_of<T>,
          .layout = tl::LayoutClass::contiguous,
          .alias = "example",
          .function = kernel<T>};
}

}  // namespace

int main() {
  tl::KernelRegistry& registry = tl::KernelRegistry::global();
  registry.add(sincos_op);
  registry.add(kernel_for<float>());
  registry.add(kernel_for<double>());

  const tl::Tensor x = tl::linspace(0, 1, 5, {.dtype = tl::DType::float64}).set_requires_grad();
  const tl::TensorList waves = tl::apply(sincos_op, SinCosAttributes{3}, {x.flip()});
  const tl::Tensor slope = tl::grad(waves[0], {x}, {.create_graph = true})[0];
  const tl::Tensor curvature = tl::grad(slope, {x})[0];
  std::cout << "the second derivative of sin(3x): " << curvature << '\n';
  return tl::max(tl::abs(curvature + 9 * tl::sin(3 * x))).item<double>() < 1e-12 ? 0 : 1;
}
