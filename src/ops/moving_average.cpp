#include "ops/moving_average.h"

#include "ops/elementwise.h"
#include "ops/families.h"

namespace tenslet::detail {

constinit const OpDef moving_mean_op =
    elementwise_definition<Typing::real_floating>("moving_mean", 3, nullptr, Keep::nothing);
constinit const OpDef moving_variance_op =
    elementwise_definition<Typing::real_floating>("moving_variance", 3, nullptr, Keep::nothing);

void register_moving_average_ops(KernelRegistry& registry) {
  registry.add(moving_mean_op);
  registry.add(moving_variance_op);
}

}  // namespace tenslet::detail
