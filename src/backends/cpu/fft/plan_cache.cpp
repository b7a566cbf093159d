#include <algorithm>

#include "backends/cpu/fft/plan.h"
#include "base/fork_safe_mutex.h"
#include "base/immortal.h"

namespace tenslet::detail::fourier {
namespace {

/// The cache's limits, for each precision. The bytes are enough for the plan of a prime length near a million, in
/// doubles.
constexpr std::size_t most_plans = 64;
constexpr std::size_t most_bytes = std::size_t{64} << 20U;

template <class T>
class FftPlanCache {
 public:
  using Shared = std::shared_ptr<const Plan<T>>;

  Shared find(const Problem& problem) {
    const std::lock_guard lock(mutex_);
    const auto found = position_of(problem);
    if (found == plans_.end()) return nullptr;
    std::rotate(plans_.begin(), found, found + 1);
    return plans_.front();
  }

  void add(const Shared& plan) {
    const std::size_t bytes = table_bytes(*plan);
    const std::lock_guard lock(mutex_);
    if (bytes > most_bytes || position_of(plan->problem) != plans_.end()) return;
    plans_.insert(plans_.begin(), plan);
    for (bytes_ += bytes; bytes_ > most_bytes || plans_.size() > most_plans; plans_.pop_back())
      bytes_ -= table_bytes(*plans_.back());
  }

 private:
  auto position_of(const Problem& problem) {
    return std::ranges::find_if(plans_, [&](const Shared& plan) { return plan->problem == problem; });
  }

  ForkSafeMutex mutex_;
  /// The one used last comes first.
  std::vector<Shared> plans_;
  std::size_t bytes_ = 0;
};

template <class T>
FftPlanCache<T>& cache() {
  return immortal([] { return FftPlanCache<T>(); });
}

}  // namespace

template <class T>
std::shared_ptr<const Plan<T>> find_plan(const Problem& problem) {
  if (auto plan = cache<T>().find(problem)) return plan;
  // The plan is made outside the lock, so that other lengths do not wait. Two threads may both make the same one.
  auto plan = std::make_shared<const Plan<T>>(make_plan<T>(problem));
  cache<T>().add(plan);
  return plan;
}

template std::shared_ptr<const Plan<float>> find_plan(const Problem&);
template std::shared_ptr<const Plan<double>> find_plan(const Problem&);

}  // namespace tenslet::detail::fourier
