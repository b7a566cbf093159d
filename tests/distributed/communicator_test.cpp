// Every rank runs these tests, on any number of ranks.

#include <tenslet/batcher.h>
#include <tenslet/distributed.h>
#include <tenslet/optim.h>

#include "support/checks.h"
#include "support/perceptron.h"

namespace tenslet::testing {
namespace {

using distributed::CommunicationError;

class Distributed : public ::testing::Test {
 protected:
  distributed::Communicator world;
  const int rank = world.rank();
  const int size = world.size();
  /// The sum of `rank + 1` over the ranks.
  const double total = size * (size + 1) / 2.0;
};

using SeveralRanks = Distributed;

TEST_F(Distributed, HasTheRanksThatWereLaunched) {
  const char* const expected = std::getenv("EXPECTED_RANKS");
  ASSERT_NE(expected, nullptr);
  EXPECT_EQ(std::to_string(size), expected);
  world.barrier();
}

TEST_F(Distributed, BroadcastsAcrossDifferentStrides) {
  const Tensor expected = arange(6).view({2, 3}) + (size - 1);
  Tensor counts = rank == 0 ? empty({3, 2}, DType::int64).t() : empty({2, 3}, DType::int64).flip();
  counts.assign(arange(6).view({2, 3}) + rank);
  const Tensor weight = leaf({1.0 * rank}, {}, DType::bfloat16);
  world.broadcast(TensorDict{{"counts", counts}, {"weight", weight}, {"nothing", empty({0})}}, size - 1);
  EXPECT_TRUE(agrees(counts, expected));
  EXPECT_TRUE(holds(weight, {}, {size - 1.0}));
}

TEST_F(Distributed, ExchangesTensorsOfAGpu) {
  const Device device = "opencl";
  const Tensor values = (make({1, 2, 3}) + rank).to(device).flip();
  world.broadcast(values, size - 1);
  EXPECT_TRUE(holds(values.cpu(), {3}, {size + 2.0, size + 1.0, size + 0.0}));
  world.all_reduce(values);
  EXPECT_TRUE(holds(values.cpu(), {3}, {size * (size + 2.0), size * (size + 1.0), size * (size + 0.0)}));

  // The last rank has no gradient, and the parameters are on two devices.
  const TensorList parameters{zeros({2}, DType::float32, device).set_requires_grad(), leaf({0})};
  for (Tensor parameter : parameters) {
    if (rank == 0 || rank < size - 1) parameter.set_grad(full_like(parameter, size));
  }
  world.average_gradients(parameters);
  for (const Tensor& parameter : parameters) {
    EXPECT_EQ(grad_of(parameter).device(), parameter.device());
    EXPECT_TRUE(agrees(grad_of(parameter).cpu(), full(parameter.shape(), std::max(size - 1, 1), DType::float32), 1e-6));
  }
}

TEST_F(Distributed, ReducesFloatsAndIntegers) {
  for (const DType dtype : {DType::float16, DType::float32, DType::float64, DType::int8, DType::int64}) {
    const Tensor values = (make({1, 2, -3}) * (rank + 1)).astype(dtype);
    world.all_reduce(values.slice(0, 0, 3, 2));
    EXPECT_TRUE(holds(values, {3}, {total, 2.0 * (rank + 1), -3 * total})) << dtype;
  }
  const Tensor value = full({}, rank + 1.0);
  world.all_reduce(value, distributed::ReduceOp::avg);
  EXPECT_TRUE(holds(value, {}, {total / size}));
}

TEST_F(Distributed, AveragesGradientsOfAnyDtypeInBucketsOfAnySize) {
  for (const std::int64_t bucket_bytes : {1, 40, 1 << 20}) {
    TensorList parameters;
    for (const DType dtype : floating_dtypes) {
      parameters.push_back(zeros({2, 3}, dtype).set_requires_grad());
      const Tensor gradient = make({1, 2, 3}, {3}, dtype) * (rank + 1);
      parameters.back().set_grad(rank == 0 ? gradient.broadcast_to({2, 3}) : stack({gradient, gradient}, 1).t());
    }
    Tensor only_on_last = leaf({0});
    if (rank == size - 1) only_on_last.set_grad(make({1.0 * size}));
    const Tensor unused = leaf({0});
    for (const Tensor& parameter : {only_on_last, unused, make({0})}) parameters.push_back(parameter);

    world.average_gradients(parameters, {.bucket_bytes = bucket_bytes});
    for (std::size_t index = 0; index < floating_dtypes.size(); ++index) {
      const Tensor expected = make({1, 2, 3, 1, 2, 3}, {2, 3}, floating_dtypes[index]) * (total / size);
      EXPECT_TRUE(agrees(grad_of(parameters[index]), expected, 2 * epsilon(floating_dtypes[index])));
    }
    EXPECT_TRUE(agrees(grad_of(only_on_last), make({1}), epsilon(DType::float32)));
    EXPECT_FALSE(unused.grad());
  }
}

/// Two epochs, the last step of each with whatever is left. With no communicator, the process trains alone.
Perceptron train(distributed::Communicator* world, std::int64_t count, const BatcherOptions& options) {
  Perceptron net(1 + static_cast<std::uint64_t>(options.rank));
  if (world != nullptr) world->broadcast(net.state_dict());
  optim::SGD optimizer(net.parameters(), {.lr = 0.02, .momentum = 0.9});
  Batcher batcher(samples(count), options);
  while (batcher.epoch() < 2) {
    for (const TensorList& batch : batcher) {
      optimizer.zero_grad();
      net.loss(batch[0], batch[1]).backward();
      if (world != nullptr)
        world->average_gradients(net.parameters(), {.weight = static_cast<double>(batch[0].size(0))});
      optimizer.step();
    }
  }
  return net;
}

TEST_F(Distributed, RanksGiveTheWeightsOfOneRankWithTheWholeBatch) {
  // The last step's batches are even, uneven, or empty on all ranks but one.
  for (const std::int64_t count : {48, 53, 49}) {
    const TensorList shared =
        train(&world, count, {.batch_size = 8, .seed = 0, .rank = rank, .world_size = size}).parameters();
    const TensorList alone = train(nullptr, count, {.batch_size = 8 * size, .seed = 0}).parameters();
    for (std::size_t index = 0; index < alone.size(); ++index) {
      EXPECT_TRUE(agrees(shared[index], alone[index], 1e-6)) << count;
      EXPECT_FALSE(agrees(shared[index], Perceptron(1).parameters()[index], 1e-3));
      const Tensor of_first_rank = shared[index].detach().copy();
      world.broadcast(of_first_rank);
      EXPECT_TRUE(agrees(shared[index], of_first_rank));
    }
  }
}

TEST_F(Distributed, RefusesBadArguments) {
  EXPECT_ERROR(ArgumentError, "broadcast: expected a root below", world.broadcast(ones({1}), size));
  EXPECT_ERROR(DTypeError, "all_reduce", world.all_reduce(arange(2), distributed::ReduceOp::avg));
  EXPECT_ERROR(ArgumentError, "a finite sum above 0", world.average_gradients({leaf({1})}, {.weight = 0}));
}

TEST_F(SeveralRanks, ThatDisagreeAllGetAnErrorAndCanGoOn) {
  ASSERT_GT(size, 1);
  const bool odd = rank == 1;
  EXPECT_ERROR(ShapeError, "expected tensor 1 to have one dtype and shape",
               world.average_gradients({leaf({1}), leaf({1, 2}, odd ? Shape{1, 2} : Shape{2, 1}), leaf({1})}));
  EXPECT_ERROR(ShapeError, "tensor 0", world.broadcast(ones({2}, odd ? DType::int32 : DType::float32)));
  EXPECT_ERROR(ShapeError, "got 0 and 1", world.broadcast(odd ? TensorList{} : TensorList{ones({1})}));
  EXPECT_ERROR(CommunicationError, "same root", world.broadcast(ones({1}), rank));
  EXPECT_ERROR(CommunicationError, "got barrier and broadcast", odd ? world.barrier() : world.broadcast(ones({1})));
  EXPECT_ERROR(ArgumentError, "frozen", world.average_gradients({odd ? make({1}) : leaf({1})}));
  EXPECT_ERROR(Error, odd ? "got -1" : "rank 1 has refused",
               world.average_gradients({leaf({1})}, {.weight = odd ? -1.0 : 1.0}));

  const Tensor value = full({}, rank + 1.0);
  world.all_reduce(value);
  EXPECT_TRUE(holds(value, {}, {total}));
}

}  // namespace
}  // namespace tenslet::testing
