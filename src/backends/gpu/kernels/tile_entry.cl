// For a file whose kernels include tiled_product.cl.
// The largest tile would take just too many registers for two groups to share a multiprocessor.
#if IS_CUDA && THREAD_ROWS * THREAD_COLUMNS == 64
#undef ENTRY
#define ENTRY extern "C" __global__ void __launch_bounds__(GROUP_SIZE, 2)
#endif
