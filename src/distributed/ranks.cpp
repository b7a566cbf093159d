#include "distributed/ranks.h"

#include <mpi.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <thread>

#include "base/fail.h"
#include "core/tensor_impl.h"
#include "core/trace.h"
#include "tenslet/distributed.h"

namespace tenslet::detail {
namespace {

using distributed::CommunicationError;

/// MPI's counts are of type int.
constexpr std::int64_t largest_message_bytes = std::int64_t{1} << 30U;

/// How long a rank that is unwinding from an exception waits to notify the others, which may never reach a collective.
constexpr std::chrono::seconds patience(10);

std::string_view name_of(Collective collective) {
  constexpr std::array names{"~Communicator", "barrier", "broadcast", "all_reduce", "average_gradients"};
  return names[static_cast<std::size_t>(collective)];
}

void check_mpi(int status) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> message{};
  int length = 0;
  MPI_Error_string(status, message.data(), &length);
  fail<CommunicationError>("Communicator: MPI failed: {}", message.data());
}

bool is_finalized() {
  int finalized = 0;
  MPI_Finalized(&finalized);
  return finalized != 0;
}

/// MPI can start only once in a process, so it runs until the program exits.
class Runtime {
 public:
  static Runtime& instance() {
    static Runtime runtime;
    return runtime;
  }

  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;

  /// MPI_Finalize waits for every rank. Skipping it after a failure makes the launcher end the job with an error.
  ~Runtime() {
    if (is_ours_ && unsettled == 0 && !is_finalized()) MPI_Finalize();
  }

  bool is_ours() const { return is_ours_; }

  /// The number of communicators that have not been closed cleanly by all their ranks.
  std::atomic<int> unsettled = 0;

 private:
  Runtime() {
    int initialized = 0;
    MPI_Initialized(&initialized);
    is_ours_ = initialized == 0;
    int provided = 0;
    if (is_ours_) check_mpi(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided));
  }

  bool is_ours_ = false;
};

/// FNV-1a over whole numbers, cut to 62 bits so that it can be negated.
std::int64_t mix(std::int64_t digest, std::int64_t value) {
  const std::uint64_t bits =
      (static_cast<std::uint64_t>(digest) ^ static_cast<std::uint64_t>(value)) * 0x100'0000'01B3U;
  return static_cast<std::int64_t>((bits ^ (bits >> 29U)) >> 2U);
}

std::int64_t digest_of(const Tensor& tensor) {
  std::int64_t digest = mix(mix(1, static_cast<std::int64_t>(tensor.dtype()) + 2), tensor.ndim());
  for (const std::int64_t extent : tensor.shape()) digest = mix(digest, extent);
  return digest;
}

/// What a rank contributes to the max all-reduce before a collective. A value that all ranks must agree on is followed
/// by its negative, which yields its minimum as well. Ranks are stored as their number plus one, so that 0 means none.
struct Announcement {
  static constexpr std::size_t leaving_rank = 0;
  static constexpr std::size_t refusing_rank = 1;
  static constexpr std::size_t collective = 2;
  static constexpr std::size_t setting = 4;
  static constexpr std::size_t tensor_count = 6;
  static constexpr std::size_t tensor_digest = 8;

  /// `arguments` is null if this rank found its own arguments invalid.
  Announcement(int rank, Collective kind, const Arguments* arguments) : values(10) {
    if (kind == Collective::leave) values[leaving_rank] = rank + 1;
    share(collective, static_cast<std::int64_t>(kind));
    if (arguments == nullptr) {
      values[refusing_rank] = rank + 1;
      return;
    }
    std::int64_t digest = 0;
    for (const Tensor& tensor : arguments->tensors) digest = mix(digest, digest_of(tensor));
    share(setting, arguments->setting);
    share(tensor_count, std::ssize(arguments->tensors));
    share(tensor_digest, digest);
  }

  void share(std::size_t slot, std::int64_t value) {
    values[slot] = value;
    values[slot + 1] = -value;
  }

  std::int64_t greatest(std::size_t slot) const { return values[slot]; }
  std::int64_t least(std::size_t slot) const { return -values[slot + 1]; }
  bool differs(std::size_t slot) const { return greatest(slot) != least(slot); }

  std::vector<std::int64_t> values;
};

/// Calls `send(data, count)` for each message's worth of elements of `element_bytes`.
template <class Send>
void in_messages(const Tensor& buffer, std::int64_t element_bytes, std::int64_t message_bytes, Send send) {
  const std::int64_t total = buffer.size() * itemsize(buffer.dtype()) / element_bytes;
  const std::int64_t limit = std::max<std::int64_t>(std::min(message_bytes, largest_message_bytes) / element_bytes, 1);
  auto* const data = static_cast<std::byte*>(elements_of(buffer, true).data);
  for (std::int64_t done = 0; done < total; done += limit)
    check_mpi(send(data + done * element_bytes, static_cast<int>(std::min(limit, total - done))));
}

}  // namespace

struct Ranks::Handle {
  /// A duplicate of MPI_COMM_WORLD, so that the program's own messages never mix with these.
  MPI_Comm communicator = MPI_COMM_NULL;
};

Ranks::Ranks() : handle_(std::make_unique<Handle>()), exceptions_at_start_(std::uncaught_exceptions()) {
  if (is_finalized()) fail<CommunicationError>("Communicator: MPI has been finalized, and cannot start again");
  ++Runtime::instance().unsettled;
  check_mpi(MPI_Comm_dup(MPI_COMM_WORLD, &handle_->communicator));
  check_mpi(MPI_Comm_set_errhandler(handle_->communicator, MPI_ERRORS_RETURN));
  check_mpi(MPI_Comm_rank(handle_->communicator, &rank_));
  check_mpi(MPI_Comm_size(handle_->communicator, &size_));
}

Ranks::~Ranks() {
  if (departed_ >= 0 || is_finalized()) return;
  try {
    const Arguments none;
    Announcement all(rank_, Collective::leave, &none);
    if (!take_maxima(all.values, std::uncaught_exceptions() > exceptions_at_start_)) {
      // If Tenslet started MPI, let the program's handler print the exception: exiting unfinalized ends the job.
      if (!Runtime::instance().is_ours()) abort_job("it is leaving by an exception, and the others do not answer");
    } else if (!all.differs(Announcement::collective)) {
      MPI_Comm_free(&handle_->communicator);
      --Runtime::instance().unsettled;
    }
  } catch (const std::exception& error) {
    abort_job(error.what());
  }
}

bool Ranks::take_maxima(std::vector<std::int64_t>& values, bool may_give_up) {
  // An abandoned request still owns its buffer, so use a copy that can be leaked.
  auto buffer = std::make_unique<std::vector<std::int64_t>>(values);
  MPI_Request request = MPI_REQUEST_NULL;
  check_mpi(MPI_Iallreduce(MPI_IN_PLACE, buffer->data(), static_cast<int>(buffer->size()), MPI_INT64_T, MPI_MAX,
                           handle_->communicator, &request));
  const auto deadline = std::chrono::steady_clock::now() + patience;
  for (int done = 0; may_give_up && done == 0; std::this_thread::sleep_for(std::chrono::milliseconds(1))) {
    check_mpi(MPI_Test(&request, &done, MPI_STATUS_IGNORE));
    if (done == 0 && std::chrono::steady_clock::now() > deadline) {
      static_cast<void>(buffer.release());  // NOLINT(bugprone-unused-return-value)
      return false;
    }
  }
  check_mpi(MPI_Wait(&request, MPI_STATUS_IGNORE));
  values = std::move(*buffer);
  return true;
}

void Ranks::check_agreement(Collective collective, const Arguments* arguments) {
  const std::string_view op = name_of(collective);
  Announcement all(rank_, collective, arguments);
  if (departed_ < 0) {
    take_maxima(all.values);
    departed_ = all.greatest(Announcement::leaving_rank) - 1;
  }
  if (departed_ >= 0) fail<CommunicationError>("{}: rank {} has left the job", op, departed_);
  if (arguments == nullptr) return;

  if (all.differs(Announcement::collective)) {
    fail<CommunicationError>("{}: expected the same call on every rank, got {} and {}", op,
                             name_of(static_cast<Collective>(all.least(Announcement::collective))),
                             name_of(static_cast<Collective>(all.greatest(Announcement::collective))));
  }
  if (const std::int64_t refusing = all.greatest(Announcement::refusing_rank); refusing > 0)
    fail<CommunicationError>("{}: rank {} has refused its arguments", op, refusing - 1);
  if (all.differs(Announcement::setting)) {
    fail<CommunicationError>("{}: expected the same root, op or bucket_bytes on every rank, got {} and {}", op,
                             all.least(Announcement::setting), all.greatest(Announcement::setting));
  }
  if (all.differs(Announcement::tensor_count)) {
    fail<ShapeError>("{}: expected as many tensors on every rank, got {} and {}", op,
                     all.least(Announcement::tensor_count), all.greatest(Announcement::tensor_count));
  }
  if (all.differs(Announcement::tensor_digest)) report_tensors(op, arguments->tensors);
}

void Ranks::report_tensors(std::string_view op, const TensorList& tensors) {
  std::vector<std::int64_t> digests;
  for (const Tensor& tensor : tensors) digests.insert(digests.end(), {digest_of(tensor), -digest_of(tensor)});
  take_maxima(digests);
  std::size_t index = 0;
  while (index + 1 < tensors.size() && digests[2 * index] == -digests[2 * index + 1]) ++index;
  fail<ShapeError>(
      "{}: expected tensor {} to have one dtype and shape on every rank, got {} {} on rank {} and another "
      "elsewhere",
      op, index, tensors[index].dtype(), tensors[index].shape(), rank_);
}

void Ranks::abort_job(std::string_view reason) const {
  std::fprintf(stderr, "tenslet: rank %d ends the job: %.*s\n", rank_, static_cast<int>(reason.size()), reason.data());
  MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
  std::abort();
}

void Ranks::run(Collective collective, FunctionRef<Arguments()> prepare, FunctionRef<void()> exchange) {
  if (is_finalized()) fail<CommunicationError>("{}: MPI has been finalized", name_of(collective));
  Arguments arguments;
  try {
    arguments = prepare();
  } catch (...) {
    check_agreement(collective, nullptr);
    throw;
  }
  check_agreement(collective, &arguments);
  if (size_ == 1) return exchange();
  try {
    exchange();
  } catch (const std::exception& error) {
    abort_job(error.what());
  }
}

void Ranks::broadcast(const Tensor& buffer, int root, std::int64_t message_bytes) const {
  in_messages(buffer, 1, message_bytes,
              [&](void* data, int count) { return MPI_Bcast(data, count, MPI_BYTE, root, handle_->communicator); });
}

void Ranks::sum(const Tensor& buffer, std::int64_t message_bytes) const {
  const DType dtype = buffer.dtype();
  // Unsigned sums wrap to the same bits as signed ones.
  MPI_Datatype type = dtype == DType::float32 ? MPI_FLOAT : dtype == DType::float64 ? MPI_DOUBLE : MPI_UINT64_T;
  in_messages(buffer, itemsize(dtype), message_bytes, [&](void* data, int count) {
    return MPI_Allreduce(MPI_IN_PLACE, data, count, type, MPI_SUM, handle_->communicator);
  });
}

}  // namespace tenslet::detail
