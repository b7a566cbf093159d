#include "tenslet/fft.h"

#include "base/fail.h"
#include "bindings.h"

namespace tenslet::python {
namespace {

using NormName = std::optional<std::string_view>;

/// Binds functions as `_name`, and tenslet.fft gives them their public names.
class Transforms {
 public:
  explicit Transforms(nb::module_& module) : module_(module) {}

  void def(const char* name, Tensor (*function)(const Tensor&, const fft::AxisOptions&), const char* doc) const {
    const auto call = [=](const Tensor& x, std::optional<std::int64_t> n, std::int64_t axis, NormName norm) {
      return function(x, {n, axis, norm_named(name, norm)});
    };
    def_transform(name, call, "n"_a = nb::none(), "axis"_a = -1, doc);
  }

  void def(const char* name, Tensor (*function)(const Tensor&, const fft::AxesOptions&), const char* doc) const {
    const auto call = [=](const Tensor& x, const std::optional<Shape>& s, const std::optional<Axes>& axes,
                          NormName norm) {
      return function(x, {s.value_or(Shape{}), selected(axes), norm_named(name, norm)});
    };
    def_transform(name, call, "s"_a = nb::none(), "axes"_a = nb::none(), doc);
  }

  void def(const char* name, Tensor (*function)(const Tensor&, const fft::PlaneOptions&), const char* doc) const {
    const auto call = [=](const Tensor& x, const std::optional<Shape>& s, const Axes& axes, NormName norm) {
      return function(x, {s.value_or(Shape{}), axes, norm_named(name, norm)});
    };
    def_transform(name, call, "s"_a = nb::none(), "axes"_a = nb::make_tuple(-2, -1), doc);
  }

  void def(const char* name, Tensor (*function)(std::int64_t, const fft::FrequencyOptions&), const char* doc) const {
    const auto call = [=](std::int64_t n, double d, std::optional<DType> dtype, OptionalDevice device) {
      const DeviceScope scope(device);
      return function(n, {d, dtype.value_or(DType::float32)});
    };
    module_.def(hidden(name).c_str(), call, "n"_a, "d"_a = 1.0, nb::kw_only(), "dtype"_a = nb::none(),
                "device"_a = nb::none(), doc);
  }

  void def(const char* name, Tensor (*function)(const Tensor&, const AxisSelection&), const char* doc) const {
    const auto call = [=](const Tensor& x, const std::optional<Axes>& axes) { return function(x, selected(axes)); };
    module_.def(hidden(name).c_str(), call, "x"_a, "axes"_a = nb::none(), doc);
  }

 private:
  static std::string hidden(const char* name) { return std::string("_") + name; }

  static fft::Norm norm_named(const char* op, NormName norm) {
    if (!norm || norm == "backward") return fft::Norm::backward;
    if (norm == "ortho") return fft::Norm::ortho;
    if (norm == "forward") return fft::Norm::forward;
    detail::fail<ArgumentError>(R"({}: expected a norm of "backward", "ortho" or "forward", got "{}")", op, *norm);
  }

  template <class Callable, class Length, class Axis>
  void def_transform(const char* name, Callable call, const Length& length, const Axis& axis, const char* doc) const {
    module_.def(hidden(name).c_str(), call, "x"_a, length, axis, "norm"_a.none() = "backward", doc);
  }

  nb::module_& module_;
};

}  // namespace

void bind_fft(nb::module_& module) {
  fft::register_ops();
  const Transforms transforms(module);
  transforms.def("fft", fft::fft, "The spectrum along an axis, which is first cut or padded with zeros to `n`.");
  transforms.def("ifft", fft::ifft, "The inverse of `fft`.");
  transforms.def("rfft", fft::rfft, "The first `n // 2 + 1` elements of a real signal's spectrum.");
  transforms.def("irfft", fft::irfft, "The inverse of `rfft`: `n` real values, by default `2 * (extent - 1)`.");
  transforms.def("hfft", fft::hfft, "The real spectrum of a signal with Hermitian symmetry, given its first half.");
  transforms.def("ihfft", fft::ihfft, "The inverse of `hfft`.");
  transforms.def("fftn", fft::fftn, "`fft` along each of the axes, with the lengths `s`.");
  transforms.def("ifftn", fft::ifftn, "The inverse of `fftn`.");
  transforms.def("rfftn", fft::rfftn, "`rfft` along the last of the axes, and `fft` along the others.");
  transforms.def("irfftn", fft::irfftn, "The inverse of `rfftn`.");
  transforms.def("fft2", fft::fft2, "`fftn`, over the last two axes by default.");
  transforms.def("ifft2", fft::ifft2, "The inverse of `fft2`.");
  transforms.def("rfft2", fft::rfft2, "`rfftn`, over the last two axes by default.");
  transforms.def("irfft2", fft::irfft2, "The inverse of `rfft2`.");
  transforms.def("fftfreq", fft::fftfreq, "The frequency of each element of an `fft` of `n` samples, `d` apart.");
  transforms.def("rfftfreq", fft::rfftfreq, "The frequency of each element of an `rfft` of `n` samples, `d` apart.");
  transforms.def("fftshift", fft::fftshift, "A copy, rolled along the axes so that frequency 0 is in the middle.");
  transforms.def("ifftshift", fft::ifftshift, "The inverse of `fftshift`.");
}

}  // namespace tenslet::python
