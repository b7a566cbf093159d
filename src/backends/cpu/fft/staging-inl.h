// Moving lines into panels, out of them, and from one step's panels to the next's.

#if defined(TENSLET_CPU_FFT_STAGING_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSLET_CPU_FFT_STAGING_INL_H
#undef TENSLET_CPU_FFT_STAGING_INL_H
#else
#define TENSLET_CPU_FFT_STAGING_INL_H
#endif

#include "backends/cpu/copy/transpose-inl.h"
#include "backends/cpu/fft/points-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenslet::detail::fourier::HWY_NAMESPACE {

/// The hardware prefetcher does not follow long strides, so a loop down a column prefetches this many steps ahead.
inline constexpr std::int64_t column_lead = 12;

/// The prefetch distance in bytes, for a stride in values; 0 for one so short that the hardware follows it.
template <class T>
std::int64_t lead_bytes(std::int64_t stride) {
  const std::int64_t bytes = stride * std::int64_t{sizeof(T)};
  return std::abs(bytes) > 1024 ? column_lead * bytes : 0;
}

template <std::int64_t values, class T>
HWY_INLINE void prefetch_run(const T* run, std::int64_t lead) {
  constexpr std::int64_t bytes = values * sizeof(T);
  if (lead == 0) return;
  for (std::int64_t offset = 0; offset < bytes; offset += 64) prefetch<2>(run, lead + offset);
  prefetch<2>(run, lead + bytes - 1);
}

/// Complex lines that are contiguous are paired real lines of twice the length.
template <class T>
Lines<T> simplified(Lines<T> lines) {
  if (lines.count == 1) lines.line_stride = 0;
  if (lines.form != Form::complex || lines.step != 1) return lines;
  return {lines.data, Form::paired, lines.count, 2 * lines.line_stride, 2 * lines.length, 1};
}

/// Loads contiguous real lines by transposing squares in registers. The last square overlaps the one before.
template <class T>
void load_rows(T* to, std::int64_t to_stride, const Lines<const T> from, Lookahead& ahead) {
  const Tag<T> d;
  if (from.count == lanes<T> && from.length >= lanes<T>) {
    for (std::int64_t next = 0; next < from.length; next += lanes<T>) {
      const std::int64_t start = std::min(next, from.length - lanes<T>);
      look_ahead<lanes<T> / 2>(ahead);
      transpose_square(d, to + start * to_stride, to_stride, from.data + start, from.line_stride);
    }
    return;
  }
  HWY_ALIGN T square[lanes<T> * lanes<T>] = {};
  HWY_ALIGN T turned[lanes<T> * lanes<T>];
  for (std::int64_t start = 0; start < from.length; start += lanes<T>) {
    const std::int64_t length = std::min(lanes<T>, from.length - start);
    for (std::int64_t line = 0; line < from.count; ++line)
      copy_few(square + line * lanes<T>, from.data + line * from.line_stride + start, length);
    transpose_square(d, turned, lanes<T>, square, lanes<T>);
    for (std::int64_t index = 0; index < length; ++index)
      hn::Store(hn::Load(d, turned + index * lanes<T>), d, to + (start + index) * to_stride);
  }
}

template <class T>
void load_reals(T* to, std::int64_t to_stride, const Lines<const T> from, Lookahead& ahead) {
  if (from.step == 1) return load_rows(to, to_stride, from, ahead);
  const Tag<T> d;
  const std::int64_t lead = lead_bytes<T>(from.step);
  for (std::int64_t index = 0; index < from.length; ++index, to += to_stride) {
    const T* const values = from.data + index * from.step;
    prefetch_run<lanes<T>>(values, lead);
    if (from.line_stride == 1 && from.count == lanes<T>) {
      hn::Store(hn::LoadU(d, values), d, to);
    } else {
      hn::Store(hn::Zero(d), d, to);
      for (std::int64_t line = 0; line < from.count; ++line) to[line] = values[line * from.line_stride];
    }
  }
}

template <bool whole, class T>
void load_complex_columns(T* panel, const Lines<const T> from) {
  HWY_ALIGN T few[row_size<T>] = {};
  const std::int64_t lead = lead_bytes<T>(2 * from.step);
  for (std::int64_t index = 0; index < from.length; ++index) {
    const T* const values = from.data + 2 * index * from.step;
    prefetch_run<row_size<T>>(values, lead);
    if (!whole) copy_few(few, values, 2 * from.count);
    store_row(load_pairs(whole ? values : few), panel + index * row_size<T>);
  }
}

template <class T>
void load(T* panel, const Lines<const T>& lines, Lookahead& ahead) {
  const Lines<const T> from = simplified(lines);
  if (from.form != Form::complex)
    return load_reals(panel, from.form == Form::paired ? lanes<T> : row_size<T>, from, ahead);
  if (from.line_stride == 1)
    return from.count == lanes<T> ? load_complex_columns<true>(panel, from) : load_complex_columns<false>(panel, from);
  for (const std::int64_t part : {0, 1}) {
    load_reals<T>(panel + part * lanes<T>, row_size<T>,
                  {from.data + part, Form::real, from.count, 2 * from.line_stride, from.length, 2 * from.step}, ahead);
  }
}

/// A transformed panel, read as a sequence of real vectors.
template <class T, bool paired>
struct Results {
  const T* panel;
  const std::uint32_t* order;
  T scale;

  HWY_INLINE Vector<T> at(std::int64_t index) const {
    const T* const values =
        paired ? panel + order[index >> 1] * row_size<T> + (index & 1) * lanes<T> : panel + order[index] * row_size<T>;
    return hn::Mul(hn::Load(Tag<T>(), values), hn::Set(Tag<T>(), scale));
  }

  /// The sequence from `index` on, which is even if the values are paired.
  HWY_INLINE Results from(std::int64_t index) const { return {panel, order + (paired ? index >> 1 : index), scale}; }
};

template <class T, bool paired>
void store_rows(const Lines<T> to, const Results<T, paired> results, Lookahead& ahead) {
  const Tag<T> d;
  if (to.count == lanes<T> && to.length >= lanes<T>) {
    for (std::int64_t next = 0; next < to.length; next += lanes<T>) {
      const std::int64_t start = std::min(next, to.length - lanes<T>);
      const Results<T, paired> rest = results.from(start);
      look_ahead<lanes<T> / 2>(ahead);
      HWY_ALIGN T square[lanes<T> * lanes<T>];
#pragma GCC unroll 16
      for (std::int64_t index = 0; index < lanes<T>; ++index) hn::Store(rest.at(index), d, square + index * lanes<T>);
      transpose_square(d, to.data + start, to.line_stride, square, lanes<T>);
    }
    return;
  }
  HWY_ALIGN T square[lanes<T> * lanes<T>] = {};
  HWY_ALIGN T turned[lanes<T> * lanes<T>];
  for (std::int64_t start = 0; start < to.length; start += lanes<T>) {
    const std::int64_t length = std::min(lanes<T>, to.length - start);
    for (std::int64_t index = 0; index < length; ++index)
      hn::Store(results.at(start + index), d, square + index * lanes<T>);
    transpose_square(d, turned, lanes<T>, square, lanes<T>);
    for (std::int64_t line = 0; line < to.count; ++line)
      copy_few(to.data + line * to.line_stride + start, turned + line * lanes<T>, length);
  }
}

template <class T, bool paired>
void store_reals(const Lines<T> to, const Results<T, paired> results, Lookahead& ahead) {
  if (to.step == 1) return store_rows(to, results, ahead);
  const Tag<T> d;
  const std::int64_t lead = lead_bytes<T>(to.step);
  for (std::int64_t index = 0; index < to.length; ++index) {
    T* const values = to.data + index * to.step;
    prefetch_run<lanes<T>>(values, lead);
    if (to.line_stride == 1 && to.count == lanes<T>) {
      hn::StoreU(results.at(index), d, values);
    } else {
      HWY_ALIGN T vector[lanes<T>];
      hn::Store(results.at(index), d, vector);
      for (std::int64_t line = 0; line < to.count; ++line) values[line * to.line_stride] = vector[line];
    }
  }
}

template <bool whole, class T>
void store_complex_columns(const Lines<T> to, const Results<T, true> results) {
  HWY_ALIGN T few[row_size<T>];
  const std::int64_t lead = lead_bytes<T>(2 * to.step);
  for (std::int64_t index = 0; index < to.length; ++index) {
    T* const values = to.data + 2 * index * to.step;
    prefetch_run<row_size<T>>(values, lead);
    store_pairs<T>({results.at(2 * index), results.at(2 * index + 1)}, whole ? values : few);
    if (!whole) copy_few(values, few, 2 * to.count);
  }
}

template <class T>
void store(const Lines<T>& lines, const T* panel, const std::uint32_t* order, T scale, Lookahead& ahead) {
  const Lines<T> to = simplified(lines);
  if (to.form == Form::paired) return store_reals<T, true>(to, {panel, order, scale}, ahead);
  if (to.form == Form::real) return store_reals<T, false>(to, {panel, order, scale}, ahead);
  if (to.line_stride == 1) {
    return (to.count == lanes<T> ? store_complex_columns<true, T>
                                 : store_complex_columns<false, T>)(to, {panel, order, scale});
  }
  for (const std::int64_t part : {0, 1}) {
    store_reals<T, false>({to.data + part, Form::real, to.count, 2 * to.line_stride, to.length, 2 * to.step},
                          {panel + part * lanes<T>, order, scale}, ahead);
  }
}

template <class T>
void turn(T* to, std::int64_t panel_stride, const T* panel, const FourStepPlan<T>& plan, std::int64_t group,
          bool inverse, Lookahead& ahead) {
  const Tag<T> d;
  const std::int64_t rows = plan.first.length;
  const std::uint32_t* const order = plan.first.order.data();
  const T* const lane_twiddles = plan.lane_twiddles.data();
  const std::complex<T>* const group_twiddles = plan.group_twiddles.data() + group * rows;
  // Swapping the real and imaginary parts before and after a product conjugates the twiddle factor.
  const std::int64_t real = inverse ? lanes<T> : 0;
  const std::int64_t imag = lanes<T> - real;
  const auto twiddled = [&](std::int64_t row) HWY_ATTR {
    const T* const values = panel + order[row] * row_size<T>;
    const Points<T> twiddle = times(load_row(lane_twiddles + row * row_size<T>), broadcast(group_twiddles[row]));
    return times<T>({hn::Load(d, values + real), hn::Load(d, values + imag)}, twiddle);
  };
  for (std::int64_t start = 0; start < rows; start += lanes<T>) {
    HWY_ALIGN T square[lanes<T> * row_size<T>];
#pragma GCC unroll 16
    for (std::int64_t row = 0; row < lanes<T>; ++row) {
      if (row % 8 == 0) look_ahead<std::min<std::int64_t>(lanes<T>, 8)>(ahead);
      // Idle lanes repeat the last row.
      store_row(twiddled(std::min(start + row, rows - 1)), square + row * row_size<T>);
    }
    T* const target = to + start / lanes<T> * panel_stride;
    transpose_square(d, target + real, row_size<T>, square, row_size<T>);
    transpose_square(d, target + imag, row_size<T>, square + lanes<T>, row_size<T>);
  }
}

}  // namespace tenslet::detail::fourier::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
