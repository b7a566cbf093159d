#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

namespace tenslet::detail {

/// A vector whose first `N` elements live inside the object. It has no constructor from a count, so that `{6}` is
/// always one element.
template <class T, std::size_t N>
class SmallVector {
 public:
  using value_type = T;
  using size_type = std::size_t;
  using iterator = T*;
  using const_iterator = const T*;

  SmallVector() noexcept {}  // NOLINT(modernize-use-equals-default): `{}` must not zero the inline buffer.
  SmallVector(std::initializer_list<T> values) : SmallVector(values.begin(), values.end()) {}

  template <std::convertible_to<T> U>
  SmallVector(const std::vector<U>& values) : SmallVector(values.begin(), values.end()) {}

  template <std::forward_iterator Iterator>
  SmallVector(Iterator first, Iterator last) : SmallVector() {
    reserve(static_cast<std::size_t>(std::distance(first, last)));
    for (; first != last; ++first) {
      std::construct_at(end(), *first);
      ++size_;
    }
  }

  SmallVector(const SmallVector& other) : SmallVector() { copy_from(other); }
  SmallVector(SmallVector&& other) noexcept { take_from(other); }

  SmallVector& operator=(const SmallVector& other) {
    if (this != &other) {
      clear();
      copy_from(other);
    }
    return *this;
  }

  SmallVector& operator=(SmallVector&& other) noexcept {
    if (this != &other) {
      release();
      data_ = inline_data();
      capacity_ = N;
      take_from(other);
    }
    return *this;
  }

  ~SmallVector() { release(); }

  std::size_t size() const noexcept { return size_; }
  bool empty() const noexcept { return size_ == 0; }
  T* data() noexcept { return data_; }
  const T* data() const noexcept { return data_; }
  T* begin() noexcept { return data_; }
  const T* begin() const noexcept { return data_; }
  T* end() noexcept { return data_ + size_; }
  const T* end() const noexcept { return data_ + size_; }
  T& operator[](std::size_t index) noexcept { return data_[index]; }
  const T& operator[](std::size_t index) const noexcept { return data_[index]; }
  T& front() noexcept { return data_[0]; }
  const T& front() const noexcept { return data_[0]; }
  T& back() noexcept { return data_[size_ - 1]; }
  const T& back() const noexcept { return data_[size_ - 1]; }

  void reserve(std::size_t capacity) {
    if (capacity > capacity_) grow(capacity);
  }

  void push_back(T value) { emplace_back(std::move(value)); }

  /// The arguments must not refer to this vector's own elements.
  template <class... Arguments>
  T& emplace_back(Arguments&&... arguments) {
    if (size_ == capacity_) grow(2 * capacity_);
    T* const element = std::construct_at(end(), std::forward<Arguments>(arguments)...);
    ++size_;
    return *element;
  }

  void pop_back() noexcept { std::destroy_at(data_ + --size_); }

  T* insert(const T* position, T value) {
    const std::ptrdiff_t index = position - data_;
    push_back(std::move(value));
    for (T* slot = end() - 1; slot != begin() + index; --slot) std::swap(slot[0], slot[-1]);
    return begin() + index;
  }

  T* erase(const T* position) {
    T* const slot = begin() + (position - data_);
    for (T* next = slot + 1; next != end(); ++next) next[-1] = std::move(*next);
    pop_back();
    return slot;
  }

  void resize(std::size_t size, T value = T()) {  // NOLINT(performance-*): `value` may be an element.
    reserve(size);
    while (size_ > size) pop_back();
    for (; size_ < size; ++size_) std::construct_at(end(), value);
  }

  void clear() noexcept {
    std::destroy(begin(), end());
    size_ = 0;
  }

  friend bool operator==(const SmallVector& left, const SmallVector& right) {
    if (left.size_ != right.size_) return false;
    // A loop beats the call to memcmp that std::equal makes, at the sizes this class is for.
    for (std::size_t index = 0; index < left.size_; ++index) {
      if (!(left[index] == right[index])) return false;
    }
    return true;
  }

 private:
  T* inline_data() noexcept { return reinterpret_cast<T*>(buffer_); }
  bool is_inline() const noexcept { return capacity_ == N; }

  void release() noexcept {
    clear();
    if (!is_inline()) std::allocator<T>().deallocate(data_, capacity_);
  }

  [[gnu::noinline]] void grow(std::size_t capacity) {
    T* const larger = std::allocator<T>().allocate(capacity);
    const std::size_t size = size_;
    std::uninitialized_move(begin(), end(), larger);
    release();
    data_ = larger;
    size_ = size;
    capacity_ = capacity;
  }

  /// The fixed bound unrolls the loop. A memcpy would cost a call, or a store-forwarding stall on freshly written
  /// elements.
  void copy_few(const SmallVector& other) noexcept {
    const std::size_t size = other.size_;
    T* const to = data_;
    const T* const from = other.data_;
#pragma GCC unroll 8
    for (std::size_t index = 0; index < N; ++index) {
      if (index == size) break;
      std::construct_at(to + index, from[index]);
    }
  }

  void copy_from(const SmallVector& other) {
    reserve(other.size_);
    if (std::is_trivially_copyable_v<T> && other.size_ <= N) {
      copy_few(other);
    } else {
      std::uninitialized_copy(other.begin(), other.end(), data_);
    }
    size_ = other.size_;
  }

  void take_from(SmallVector& other) noexcept {
    if (!other.is_inline()) {
      data_ = std::exchange(other.data_, other.inline_data());
      capacity_ = std::exchange(other.capacity_, N);
    } else if constexpr (std::is_trivially_copyable_v<T>) {
      copy_few(other);
    } else {
      std::uninitialized_move(other.begin(), other.end(), data_);
      std::destroy(other.begin(), other.end());
    }
    size_ = std::exchange(other.size_, 0);
  }

  T* data_ = inline_data();
  std::size_t size_ = 0;
  std::size_t capacity_ = N;
  alignas(T) std::byte buffer_[N * sizeof(T)];  // NOLINT(bugprone-sizeof-expression): `T` may be a pointer.
};

}  // namespace tenslet::detail
