#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "tenslet/detail/function_ref.h"
#include "tenslet/tensor.h"

// src/distributed is data-parallel training over MPI. communicator.cpp packs tensors and gradients into contiguous
// buffers, and Ranks makes every MPI call. Before each collective the ranks compare their arguments in one small
// all-reduce, so a mismatch, or a rank that has left, raises an error on all of them instead of a deadlock.

namespace tenslet::detail {

enum class Collective : std::uint8_t { leave, barrier, broadcast, all_reduce, average_gradients };

/// What the ranks must agree on for a collective to be safe.
struct Arguments {
  /// Only their dtypes and shapes are compared.
  TensorList tensors = {};
  /// The root rank, the reduce op or the bucket size.
  std::int64_t setting = 0;
};

class Ranks {
 public:
  Ranks();
  Ranks(const Ranks&) = delete;
  Ranks& operator=(const Ranks&) = delete;
  ~Ranks();

  int rank() const { return rank_; }
  int size() const { return size_; }

  /// Runs a collective. `prepare` checks this rank's arguments, and may throw. If it throws on any rank, or the ranks'
  /// arguments differ, all of them throw. Otherwise all run `exchange`. A failure there aborts the job, since the other
  /// ranks cannot be told of it.
  void run(Collective collective, FunctionRef<Arguments()> prepare, FunctionRef<void()> exchange);

  // For `exchange`. Each works in place on a contiguous tensor, in messages of at most `message_bytes`.

  void broadcast(const Tensor& buffer, int root, std::int64_t message_bytes) const;
  /// The tensor is float32, float64 or int64.
  void sum(const Tensor& buffer, std::int64_t message_bytes) const;

 private:
  struct Handle;

  /// An all-reduce with MPI_MAX. With `may_give_up`, it returns false after a timeout.
  bool take_maxima(std::vector<std::int64_t>& values, bool may_give_up = false);
  void check_agreement(Collective collective, const Arguments* arguments);
  [[noreturn]] void report_tensors(std::string_view op, const TensorList& tensors);
  [[noreturn]] void abort_job(std::string_view reason) const;

  std::unique_ptr<Handle> handle_;
  int rank_ = 0;
  int size_ = 1;
  /// A rank that has destroyed its communicator, after which no collective can finish; -1 if none has.
  std::int64_t departed_ = -1;
  int exceptions_at_start_;
};

}  // namespace tenslet::detail
