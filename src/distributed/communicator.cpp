#include <algorithm>
#include <cmath>
#include <vector>

#include "base/dtype_dispatch.h"
#include "base/fail.h"
#include "core/tensor_impl.h"
#include "core/write.h"
#include "distributed/ranks.h"
#include "layout/shape.h"
#include "tenslet/autograd.h"
#include "tenslet/creation.h"
#include "tenslet/distributed.h"

// The collectives on tensors. Elements are sent in row-major order, so the ranks' strides need not agree.

namespace tenslet::distributed {
namespace {

using namespace detail;

/// Large enough to amortise a message's overhead, and small enough that MPI's own buffers stay small.
constexpr std::int64_t plain_message_bytes = std::int64_t{64} << 20U;

/// Runs `exchange` on the tensor, or on a row-major copy in `dtype` on the CPU, which is then written back if
/// `receives` is set.
void through_buffer(const Tensor& tensor, DType dtype, bool receives, FunctionRef<void(Tensor&)> exchange) {
  Tensor own = tensor.detach();
  const Tensor host = own.cpu();
  Tensor buffer =
      host.is_contiguous() && host.dtype() == dtype ? host : empty(host.shape(), dtype, Device()).assign(host);
  {
    const DeviceScope scope(Target::cpu);
    exchange(buffer);
  }
  if (receives) own.assign(buffer.to(own.device()));
}

/// Overwrites the existing gradient in place if it can, and otherwise allocates one in the parameter's memory order.
void store_gradient(Tensor parameter, const Tensor& value) {
  std::optional<Tensor> gradient = parameter.grad();
  if (!gradient || !gradient->is_leaf() || gradient->is_read_only() ||
      gradient->strides() != dense_strides(gradient->shape(), gradient->strides())) {
    const Shape& shape = parameter.shape();
    gradient = allocate_tensor({parameter.dtype(), shape, dense_strides(shape, parameter.strides())},
                               parameter.device(), "average_gradients");
    parameter.set_grad(gradient);
  }
  gradient->assign(value.to(parameter.device()));
}

/// Parameters whose gradients are packed into one buffer, and summed by one all-reduce.
class GradientBucket {
 public:
  /// `share` is this rank's part of the total weight.
  GradientBucket(const Ranks& ranks, DType dtype, double share, std::int64_t limit_bytes)
      : ranks_(ranks), dtype_(dtype), share_(share), limit_bytes_(limit_bytes) {}

  /// Flushes the bucket first if the parameter would overflow it.
  void add(const Tensor& parameter) {
    if ((size_ + parameter.size()) * itemsize(dtype_) > limit_bytes_) flush();
    parameters_.push_back(parameter);
    size_ += parameter.size();
  }

  void flush() {
    if (parameters_.empty()) return;
    Tensor buffer = empty({size_}, dtype_, parameters_[0].device());
    TensorList slots;
    std::int64_t start = 0;
    for (const Tensor& parameter : parameters_) {
      slots.push_back(buffer.slice(0, start, start + parameter.size()).view(parameter.shape()));
      start += parameter.size();
      const std::optional<Tensor> gradient = parameter.grad();
      slots.back().assign(gradient && share_ > 0 ? Operand(gradient->to(buffer.device())) : Operand(0));
    }
    buffer *= share_;
    through_buffer(buffer, dtype_, true, [&](Tensor& host) { ranks_.sum(host, limit_bytes_); });
    for (std::size_t index = 0; index < slots.size(); ++index) store_gradient(parameters_[index], slots[index]);
    parameters_.clear();
    size_ = 0;
  }

 private:
  const Ranks& ranks_;
  DType dtype_;
  double share_;
  std::int64_t limit_bytes_;
  TensorList parameters_;
  std::int64_t size_ = 0;
};

}  // namespace

Communicator::Communicator() : ranks_(std::make_unique<Ranks>()) {}
Communicator::~Communicator() = default;

int Communicator::rank() const { return ranks_->rank(); }
int Communicator::size() const { return ranks_->size(); }

void Communicator::barrier() {
  ranks_->run(Collective::barrier, [] { return Arguments{}; }, [] {});
}

void Communicator::broadcast(const Tensor& tensor, int root) { broadcast(TensorList{tensor}, root); }

void Communicator::broadcast(const TensorDict& tensors, int root) {
  TensorList list;
  for (const auto& entry : tensors) list.push_back(entry.second);
  broadcast(list, root);
}

void Communicator::broadcast(const TensorList& tensors, int root) {
  const bool receives = rank() != root;
  const auto prepare = [&] {
    if (root < 0 || root >= size()) fail<ArgumentError>("broadcast: expected a root below {}, got {}", size(), root);
    for (const Tensor& tensor : tensors) {
      if (!tensor.defined()) fail<ArgumentError>("broadcast: expected a tensor, got an undefined one");
      if (receives) check_writable("broadcast", tensor);
    }
    return Arguments{tensors, root};
  };
  ranks_->run(Collective::broadcast, prepare, [&] {
    for (const Tensor& tensor : tensors) {
      through_buffer(tensor, tensor.dtype(), receives,
                     [&](Tensor& buffer) { ranks_->broadcast(buffer, root, plain_message_bytes); });
    }
  });
}

void Communicator::all_reduce(const Tensor& tensor, ReduceOp op) {
  const auto prepare = [&] {
    if (!is_floating(tensor.dtype()) && !(is_integer(tensor.dtype()) && op == ReduceOp::sum))
      fail<DTypeError>("all_reduce: expected floats, or integers to sum, got {}", tensor.dtype());
    check_writable("all_reduce", tensor);
    return Arguments{{tensor}, static_cast<std::int64_t>(op)};
  };
  ranks_->run(Collective::all_reduce, prepare, [&] {
    const DType dtype = is_floating(tensor.dtype()) ? computed_dtype(tensor.dtype()) : DType::int64;
    through_buffer(tensor, dtype, true, [&](Tensor& buffer) {
      ranks_->sum(buffer, plain_message_bytes);
      if (op == ReduceOp::avg) buffer /= size();
    });
  });
}

void Communicator::average_gradients(const TensorList& parameters, const AverageGradientsOptions& options) {
  const auto prepare = [&] {
    if (!std::isfinite(options.weight) || options.weight < 0)
      fail<ArgumentError>("average_gradients: expected a finite weight of at least 0, got {}", options.weight);
    if (options.bucket_bytes < 1)
      fail<ArgumentError>("average_gradients: expected bucket_bytes of at least 1, got {}", options.bucket_bytes);
    for (const Tensor& parameter : parameters) {
      if (!is_floating(parameter.dtype()))
        fail<DTypeError>("average_gradients: expected floating parameters, got {}", parameter.dtype());
    }
    return Arguments{parameters, options.bucket_bytes};
  };

  // Every rank sees the same sums, so all find the same fault, and can throw after the exchange without a deadlock.
  std::string fault;
  ranks_->run(Collective::average_gradients, prepare, [&] {
    const NoGrad no_grad;
    // Sum, for each parameter, the ranks that train it and the ranks that have its gradient; and last, the weights.
    std::vector<double> counts;
    for (const Tensor& parameter : parameters)
      counts.insert(counts.end(),
                    {parameter.requires_grad() ? 1.0 : 0, parameter.grad() && options.weight > 0 ? 1.0 : 0});
    counts.push_back(options.weight);
    ranks_->sum(borrow(counts.data(), {std::ssize(counts)}), plain_message_bytes);

    const double total = counts.back();
    if (!std::isfinite(total) || total == 0) fault = text("expected weights with a finite sum above 0, got {}", total);
    for (std::size_t index = 0; index < parameters.size(); ++index) {
      if (counts[2 * index] != 0 && counts[2 * index] != size())
        fault = text("expected parameter {} to be frozen on all ranks or on none, got it frozen on some", index);
    }
    if (!fault.empty()) return;

    GradientBucket singles(*ranks_, DType::float32, options.weight / total, options.bucket_bytes);
    GradientBucket doubles(*ranks_, DType::float64, options.weight / total, options.bucket_bytes);
    for (std::size_t index = 0; index < parameters.size(); ++index) {
      Tensor parameter = parameters[index];
      if (counts[2 * index + 1] == 0) {
        parameter.set_grad(std::nullopt);
      } else {
        (parameter.dtype() == DType::float64 ? doubles : singles).add(parameter);
      }
    }
    singles.flush();
    doubles.flush();
  });
  if (!fault.empty()) fail<ArgumentError>("average_gradients: {}", fault);
}

}  // namespace tenslet::distributed
