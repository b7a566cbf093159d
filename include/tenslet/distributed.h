#pragma once

#include <cstdint>
#include <memory>

#include "tenslet/error.h"
#include "tenslet/tensor.h"
#include "tenslet/tensor_dict.h"

// Data-parallel training on MPI. This header's functions are in the optional library `tenslet::mpi`.

namespace tenslet {

namespace detail {
class Ranks;
}  // namespace detail

namespace distributed {

/// Another rank has left, was given invalid arguments or is in a different call, or MPI has failed.
class CommunicationError : public Error {
 public:
  using Error::Error;
};

enum class ReduceOp : std::uint8_t { sum, avg };

struct AverageGradientsOptions {
  /// This rank's weight in the average. Use its batch size if that differs between ranks and the loss is a mean. With
  /// 0, its gradients are not read.
  double weight = 1;
  /// Gradients are packed into messages of at most this size. Ranks must agree on it.
  std::int64_t bucket_bytes = std::int64_t{4} << 20U;
};

/// All the processes of a job, which is this one alone if no launcher such as `mpirun` started it.
///
/// Every rank makes the same calls in the same order, construction included, from one thread at a time. Each call first
/// compares the ranks' arguments, and throws on all of them if they differ: ShapeError for shapes or dtypes, and
/// otherwise CommunicationError. Tensors may have any strides. They are written in place, and nothing is recorded.
class Communicator {
 public:
  /// Starts MPI, unless it is running. MPI that was started here is shut down when the program exits.
  Communicator();
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  /// Waits for the other ranks. If they are in another collective, that call throws, and the job ends with an error.
  ~Communicator();

  /// This process's number, from 0.
  int rank() const;
  /// The number of processes.
  int size() const;

  /// Returns once every rank has called it.
  void barrier();

  /// Overwrites tensors with those of rank `root`. `broadcast(net.state_dict())` covers parameters and buffers.
  void broadcast(const Tensor& tensor, int root = 0);
  void broadcast(const TensorList& tensors, int root = 0);
  void broadcast(const TensorDict& tensors, int root = 0);

  /// Overwrites a tensor of floats with its sum or its mean over the ranks, or one of integers with its sum.
  void all_reduce(const Tensor& tensor, ReduceOp op = ReduceOp::sum);

  /// Replaces each floating parameter's gradient by its weighted mean over the ranks. A gradient that some ranks lack
  /// counts as zeros there, and one that all lack stays absent. 16-bit gradients are summed in float32.
  void average_gradients(const TensorList& parameters, const AverageGradientsOptions& options = {});

 private:
  std::unique_ptr<detail::Ranks> ranks_;
};

}  // namespace distributed
}  // namespace tenslet
