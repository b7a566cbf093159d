#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <string_view>
#include <type_traits>
#include <utility>

#include "tenslet/shape.h"

namespace tenslet {

namespace detail {
Strides checked_row_major_strides(const Shape& shape);
void check_view_layout(const Shape& shape, const Strides& strides);
Shape fit_shape(std::string_view op, const Shape& shape, std::size_t size);
std::int64_t checked_offset(const Shape& shape, const Strides& strides, const Shape& index);
}  // namespace detail

/// A typed, strided, non-owning view of memory. It has no reference count, and allocates nothing up to rank 6. As with
/// `std::span`, a `const View<T>` can still write; `View<const T>` cannot.
template <class T>
class View {
 public:
  class Iterator;
  using value_type = std::remove_cv_t<T>;

  /// A row-major view. Throws ShapeError for a negative extent or a size that overflows.
  View(T* data, Shape shape)
      : data_(data), shape_(std::move(shape)), strides_(detail::checked_row_major_strides(shape_)) {}

  /// A view with any strides; `data` points at the element whose indices are all zero.
  View(T* data, Shape shape, Strides strides) : data_(data), shape_(std::move(shape)), strides_(std::move(strides)) {
    detail::check_view_layout(shape_, strides_);
  }

  /// A read-only view of a mutable one.
  template <class Mutable>
    requires std::is_same_v<const Mutable, T> && (!std::is_const_v<Mutable>)
  View(const View<Mutable>& other) : data_(other.data()), shape_(other.shape()), strides_(other.strides()) {}

  T* data() const { return data_; }
  const Shape& shape() const { return shape_; }
  const Strides& strides() const { return strides_; }
  std::int64_t ndim() const { return static_cast<std::int64_t>(shape_.size()); }

  /// The number of elements.
  std::int64_t size() const {
    std::int64_t count = 1;
    for (const std::int64_t extent : shape_) count *= extent;
    return count;
  }

  /// The element at one index per axis, each in `[0, extent)`. Nothing is checked.
  T& operator()(std::integral auto... indices) const {
    std::int64_t offset = 0;
    [[maybe_unused]] const std::int64_t* stride = strides_.data();
    ((offset += static_cast<std::int64_t>(indices) * *stride++), ...);
    return data_[offset];
  }

  /// The element at `index`; negative indices count from the end. Throws IndexError if there is no such element.
  T& at(const Shape& index) const { return data_[detail::checked_offset(shape_, strides_, index)]; }

  /// Iterates over the elements in row-major order, whatever the strides. The view must outlive its iterators.
  Iterator begin() const { return Iterator(*this, 0); }
  Iterator end() const { return Iterator(*this, size()); }

 private:
  T* data_;
  Shape shape_;
  Strides strides_;
};

template <class T>
class View<T>::Iterator {
 public:
  using iterator_category = std::forward_iterator_tag;
  using value_type = std::remove_cv_t<T>;
  using difference_type = std::ptrdiff_t;
  using pointer = T*;
  using reference = T&;

  Iterator() = default;

  T& operator*() const { return view_->data_[offset_]; }
  T* operator->() const { return view_->data_ + offset_; }

  Iterator& operator++() {
    ++position_;
    for (std::size_t axis = index_.size(); axis-- > 0;) {
      if (++index_[axis] < view_->shape_[axis]) {
        offset_ += view_->strides_[axis];
        break;
      }
      offset_ -= (index_[axis] - 1) * view_->strides_[axis];
      index_[axis] = 0;
    }
    return *this;
  }

  Iterator operator++(int) {
    Iterator before = *this;
    ++*this;
    return before;
  }

  friend bool operator==(const Iterator& left, const Iterator& right) { return left.position_ == right.position_; }

 private:
  friend class View;

  Iterator(const View& view, std::int64_t position) : view_(&view), position_(position) {
    index_.resize(view.shape_.size());
  }

  const View* view_ = nullptr;
  std::int64_t position_ = 0;
  std::int64_t offset_ = 0;
  Shape index_;
};

/// Views a contiguous container, such as a vector, an array or a span, as a row-major tensor. One extent may be -1.
/// Throws ShapeError unless the shape has as many elements as the container.
template <class Container>
auto as_shape(Container& container, const Shape& shape) {
  using Item = std::remove_pointer_t<decltype(std::data(container))>;
  return View<Item>(std::data(container), detail::fit_shape("as_shape", shape, std::size(container)));
}

/// A view of a temporary container would dangle.
template <class Container>
void as_shape(const Container&& container, const Shape& shape) = delete;

}  // namespace tenslet
