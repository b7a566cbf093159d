#pragma once

#include <stdexcept>

namespace tenslet {

/// The base of every error that Tenslet throws, apart from `std::bad_alloc`. A message starts with the op's name.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Shapes that do not fit together, a size that overflows, or a layout that cannot be viewed or written as asked.
class ShapeError : public Error {
 public:
  using Error::Error;
};

/// An index or an axis out of range.
class IndexError : public Error {
 public:
  using Error::Error;
};

/// A dtype that the op does not take, or a scalar that its dtype cannot hold.
class DTypeError : public Error {
 public:
  using Error::Error;
};

/// Any other bad argument: an unknown name, an option out of range, read-only memory as a destination.
class ArgumentError : public Error {
 public:
  using Error::Error;
};

/// A gradient that cannot be computed, or a write that would make one wrong.
class AutogradError : public Error {
 public:
  using Error::Error;
};

/// A GPU or its driver failed, or cannot be used, as in a process that was forked from one that uses it.
class DeviceError : public Error {
 public:
  using Error::Error;
};

/// A file whose contents are damaged or not of the expected format.
class FormatError : public Error {
 public:
  using Error::Error;
};

/// A file that cannot be opened, read or written.
class IoError : public Error {
 public:
  using Error::Error;
};

}  // namespace tenslet
