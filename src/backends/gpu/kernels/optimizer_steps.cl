// Updates of many dense tensors in place. A row of the table has TENSORS of them, their count of elements, and whether
// all are aligned for packs. The first two have the dtype T, and the rest its value type.
// After a fault, such as a label out of range, the gradients mean nothing, so a step changes nothing.

#include "tensor_table.cl"

#define PACK 4

typedef struct ALIGNED(LESSER(16, PACK * sizeof(T_STORED))) {
  T_STORED at[PACK];
} elements_t;

typedef struct ALIGNED(16) {
  T at[PACK];
} state_t;

// Runs the block that follows for each pack of this thread, with `first` and `left` for its place and for how many
// elements there are from it on.
#define FOR_EACH_PACK()                                                               \
  for (i64 first = ((i64)part * PASSES * GROUP_SIZE + THREAD) * PACK, pass = 0, left; \
       pass < PASSES && (left = ROW_WORD(TENSORS) - first) > 0; ++pass, first += GROUP_SIZE * PACK)

#define IS_PACKED (left >= PACK && ROW_WORD(TENSORS + 1))

#define READ(pack_type, type, column, pack)                                                                  \
  pack_type pack;                                                                                            \
  if (IS_PACKED) {                                                                                           \
    pack = *(GLOBAL const pack_type*)(ROW_TENSOR(type, column) + first);                                     \
  } else {                                                                                                   \
    UNROLLED for (int k = 0; k < PACK; ++k) pack.at[k] = k < left ? ROW_TENSOR(type, column)[first + k] : 0; \
  }

#define WRITE(pack_type, type, column, pack)                          \
  if (IS_PACKED) {                                                    \
    *(GLOBAL pack_type*)(ROW_TENSOR(type, column) + first) = pack;    \
  } else {                                                            \
    UNROLLED for (int k = 0; k < PACK; ++k) {                         \
      if (k < left) ROW_TENSOR(type, column)[first + k] = pack.at[k]; \
    }                                                                 \
  }

#if CHECKS_STEP
#define CHECK_STEP()                                 \
  if (LOAD(step, 0) < 1) {                           \
    if (GLOBAL_THREAD == 0) FAULT(LOAD(step, 0), 0); \
    return;                                          \
  }
#else
#define CHECK_STEP()
#endif

// The gradient to descend along, with the L2 penalty.
#define PENALIZED(gradient, parameter) \
  (decay != 0 ? fma(decay, parameter, (gradient) * direction) : (gradient) * direction)

KERNEL(sgd_step) {
  CHECK_STEP()
  if (HAS_FAULT) return;
  FIND_ROW();
  FOR_EACH_PACK() {
    READ(elements_t, T_STORED, 0, parameters)
    READ(elements_t, T_STORED, 1, gradients)
#if TENSORS == 3
    READ(state_t, T, 2, buffers)
#endif
    UNROLLED for (int k = 0; k < PACK; ++k) {
      const T parameter = T_DECODE(parameters.at[k]);
      T gradient = PENALIZED(T_DECODE(gradients.at[k]), parameter);
#if TENSORS == 3
      buffers.at[k] = LOAD(step, 0) == 1 ? gradient : fma(undamped, gradient, momentum * buffers.at[k]);
      gradient = nesterov ? fma(momentum, buffers.at[k], gradient) : buffers.at[k];
#endif
      parameters.at[k] = T_ENCODE(fma(-LOAD(lr, 0), gradient, parameter));
    }
    WRITE(elements_t, T_STORED, 0, parameters)
#if TENSORS == 3
    WRITE(state_t, T, 2, buffers)
#endif
  }
}

// The bias corrections are always computed here, so that a step has the same bits as an input and as an attribute.
// 1 - beta^step comes from beta's logarithm, since float32 would lose most of its digits otherwise.
KERNEL(adam_step) {
  CHECK_STEP()
  if (HAS_FAULT) return;
  FIND_ROW();
  const T step_size = LOAD(lr, 0) / -expm1((T)LOAD(step, 0) * log_beta1);
  const T root_correction = 1 / sqrt(-expm1((T)LOAD(step, 0) * log_beta2));
  const T shrinkage = decoupled_decay != 0 ? fma(-LOAD(lr, 0), decoupled_decay, (T)1) : 1;
  FOR_EACH_PACK() {
    READ(elements_t, T_STORED, 0, parameters)
    READ(elements_t, T_STORED, 1, gradients)
    READ(state_t, T, 2, means)
    READ(state_t, T, 3, squares)
#if TENSORS == 5
    READ(state_t, T, 4, maxima)
#endif
    UNROLLED for (int k = 0; k < PACK; ++k) {
      const T parameter = T_DECODE(parameters.at[k]);
      const T gradient = PENALIZED(T_DECODE(gradients.at[k]), parameter);
      const T gap = gradient - means.at[k];
      // Stepping from the old mean all the way to a much smaller gradient would lose that gradient to rounding.
      means.at[k] = beta1 <= 0.5f ? fma(-beta1, gap, gradient) : fma(mean_rate, gap, means.at[k]);
      T square = squares.at[k] = fma(square_rate * gradient, gradient, beta2 * squares.at[k]);
#if TENSORS == 5
      square = maxima.at[k] = square <= maxima.at[k] ? maxima.at[k] : square;
#endif
      const T change = means.at[k] / fma(sqrt(square), root_correction, eps);
      parameters.at[k] = T_ENCODE(fma(-step_size, change, parameter * shrinkage));
    }
    WRITE(elements_t, T_STORED, 0, parameters)
    WRITE(state_t, T, 2, means)
    WRITE(state_t, T, 3, squares)
#if TENSORS == 5
    WRITE(state_t, T, 4, maxima)
#endif
  }
}

// As ClipByNormAttributes::factor.
KERNEL(clip_by_norm) {
  const norm_value ratio = max_norm / (LOAD(norm, 0) + margin);
  if (ratio >= 1) return;
  FIND_ROW();
  FOR_EACH_PACK() {
    READ(elements_t, T_STORED, 0, gradients)
    UNROLLED for (int k = 0; k < PACK; ++k) gradients.at[k] = T_ENCODE(T_DECODE(gradients.at[k]) * (T)ratio);
    WRITE(elements_t, T_STORED, 0, gradients)
  }
}
