// Fourier transforms by their definition, in quadratic time and extended precision.

#include <algorithm>
#include <complex>
#include <numbers>
#include <vector>

#include "backends/cpu/fft/fft_kernels.h"
#include "backends/cpu/reference/elements.h"
#include "layout/shape.h"
#include "tenslet/fft_attributes.h"

namespace tenslet::detail {
namespace {

using Wide = std::complex<long double>;

std::vector<Wide> roots_of_unity(std::size_t n, bool inverse) {
  const long double turn = (inverse ? 2 : -2) * std::numbers::pi_v<long double>;
  std::vector<Wide> roots(n);
  for (std::size_t k = 0; k < n; ++k) roots[k] = std::polar(1.0L, turn * k / n);
  return roots;
}

/// Overwrites the second half of a spectrum with the mirror image of the first.
void make_hermitian(std::vector<Wide>& line) {
  const std::size_t n = line.size();
  for (std::size_t k = 0; 2 * k <= n; ++k) {
    const std::size_t mirror = (n - k) % n;
    line[mirror] = mirror == k ? line[k].real() : std::conj(line[k]);
  }
}

Wide component(const std::vector<Wide>& line, const std::vector<Wide>& roots, std::size_t k) {
  Wide sum = 0;
  std::size_t power = 0;
  for (const Wide& value : line) {
    sum += value * roots[power];
    power += k;
    if (power >= roots.size()) power -= roots.size();
  }
  return sum;
}

void transform(const KernelCall& call) {
  const RawTensor& input = call.input();
  const RawTensor& output = call.output();
  const auto& attributes = call.attributes<FftAttributes>();
  const std::size_t axis = normalize_axis("fft", attributes.axis, input.shape.size());
  const std::vector<Wide> roots = roots_of_unity(static_cast<std::size_t>(attributes.n), attributes.inverse);
  const bool is_real = !is_complex(output.dtype);

  Shape starts = output.shape;
  starts[axis] = 1;
  for_each_index(starts, [&](Shape index) {
    std::int64_t& position = index[axis];
    std::vector<Wide> line(roots.size());
    for (position = 0; position < std::min(input.shape[axis], attributes.n); ++position)
      line[static_cast<std::size_t>(position)] = read(input, index).as<std::complex<double>>();
    if (is_real) make_hermitian(line);
    for (position = 0; position < output.shape[axis]; ++position) {
      const Wide sum = component(line, roots, static_cast<std::size_t>(position));
      const std::complex<double> value(sum * static_cast<long double>(attributes.scale));
      write(output, index, is_real ? Scalar(value.real()) : Scalar(value));
    }
  });
}

}  // namespace

void list_reference_fft(KernelList& list) { add_fft_kernels(list, transform); }

}  // namespace tenslet::detail
