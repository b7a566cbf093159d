#pragma once

#include <cstdint>

#include "backends/gpu/cuda/api.h"

// The parts of cuDNN 9's graph interface that we call, declared as in api.h.

namespace tenslet::detail::gpu::cuda {

// clang-format off
#define TENSLET_DNN_FUNCTIONS(F)                                                                                       \
  F(cudnnCreate, Handle*)                                                                                              \
  F(cudnnSetStream, Handle, Handle)                                                                                    \
  F(cudnnBackendCreateDescriptor, int, Handle*)                                                                        \
  F(cudnnBackendDestroyDescriptor, Handle)                                                                             \
  F(cudnnBackendSetAttribute, Handle, int, int, std::int64_t, const void*)                                             \
  F(cudnnBackendGetAttribute, Handle, int, int, std::int64_t, std::int64_t*, void*)                                    \
  F(cudnnBackendFinalize, Handle)                                                                                      \
  F(cudnnBackendExecute, Handle, Handle, Handle)

#define TENSLET_DNN_CONSTANTS(C)                                                                                       \
  C(dnn_not_supported, CUDNN_STATUS_NOT_SUPPORTED, 3000)                                                               \
  C(dnn_float32, CUDNN_DATA_FLOAT, 0)                                                                                  \
  C(dnn_float16, CUDNN_DATA_HALF, 2)                                                                                   \
  C(dnn_bfloat16, CUDNN_DATA_BFLOAT16, 9)                                                                              \
  C(dnn_cross_correlation, CUDNN_CROSS_CORRELATION, 1)                                                                 \
  C(dnn_quick_heuristics, CUDNN_HEUR_MODE_A, 3)                                                                        \
  C(dnn_of_handle, CUDNN_TYPE_HANDLE, 0)                                                                               \
  C(dnn_of_data_type, CUDNN_TYPE_DATA_TYPE, 1)                                                                         \
  C(dnn_of_int64, CUDNN_TYPE_INT64, 3)                                                                                 \
  C(dnn_of_float, CUDNN_TYPE_FLOAT, 4)                                                                                 \
  C(dnn_of_pointer, CUDNN_TYPE_VOID_PTR, 6)                                                                            \
  C(dnn_of_convolution_mode, CUDNN_TYPE_CONVOLUTION_MODE, 7)                                                           \
  C(dnn_of_heuristics_mode, CUDNN_TYPE_HEUR_MODE, 8)                                                                   \
  C(dnn_of_numerical_note, CUDNN_TYPE_NUMERICAL_NOTE, 11)                                                              \
  C(dnn_of_behavior_note, CUDNN_TYPE_BEHAVIOR_NOTE, 19)                                                                \
  C(dnn_of_descriptor, CUDNN_TYPE_BACKEND_DESCRIPTOR, 15)                                                              \
  C(dnn_tensor, CUDNN_BACKEND_TENSOR_DESCRIPTOR, 17)                                                                   \
  C(dnn_tensor_alignment, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, 900)                                                       \
  C(dnn_tensor_type, CUDNN_ATTR_TENSOR_DATA_TYPE, 901)                                                                 \
  C(dnn_tensor_shape, CUDNN_ATTR_TENSOR_DIMENSIONS, 902)                                                               \
  C(dnn_tensor_strides, CUDNN_ATTR_TENSOR_STRIDES, 903)                                                                \
  C(dnn_tensor_id, CUDNN_ATTR_TENSOR_UNIQUE_ID, 906)                                                                   \
  C(dnn_windows, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR, 1)                                                              \
  C(dnn_windows_sum_type, CUDNN_ATTR_CONVOLUTION_COMP_TYPE, 100)                                                       \
  C(dnn_windows_mode, CUDNN_ATTR_CONVOLUTION_CONV_MODE, 101)                                                           \
  C(dnn_windows_rank, CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, 106)                                                        \
  C(dnn_windows_strides, CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, 103)                                                   \
  C(dnn_windows_dilations, CUDNN_ATTR_CONVOLUTION_DILATIONS, 102)                                                      \
  C(dnn_windows_padding_before, CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, 105)                                              \
  C(dnn_windows_padding_after, CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, 104)                                              \
  C(dnn_forward, CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR, 10)                                           \
  C(dnn_forward_alpha, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, 700)                                            \
  C(dnn_forward_beta, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, 701)                                              \
  C(dnn_forward_windows, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, 702)                                      \
  C(dnn_forward_x, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, 704)                                                    \
  C(dnn_forward_w, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, 703)                                                    \
  C(dnn_forward_y, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, 705)                                                    \
  C(dnn_backward, CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR, 12)                                    \
  C(dnn_backward_alpha, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA, 706)                                          \
  C(dnn_backward_beta, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA, 707)                                            \
  C(dnn_backward_windows, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC, 708)                                    \
  C(dnn_backward_x, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, 710)                                                 \
  C(dnn_backward_w, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W, 709)                                                  \
  C(dnn_backward_y, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY, 711)                                                 \
  C(dnn_filter, CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR, 11)                                    \
  C(dnn_filter_alpha, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA, 712)                                          \
  C(dnn_filter_beta, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA, 713)                                            \
  C(dnn_filter_windows, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC, 714)                                    \
  C(dnn_filter_x, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, 716)                                                  \
  C(dnn_filter_w, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW, 715)                                                 \
  C(dnn_filter_y, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY, 717)                                                 \
  C(dnn_graph, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR, 15)                                                            \
  C(dnn_graph_handle, CUDNN_ATTR_OPERATIONGRAPH_HANDLE, 800)                                                           \
  C(dnn_graph_operations, CUDNN_ATTR_OPERATIONGRAPH_OPS, 801)                                                          \
  C(dnn_heuristics, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR, 4)                                                            \
  C(dnn_heuristics_mode, CUDNN_ATTR_ENGINEHEUR_MODE, 200)                                                              \
  C(dnn_heuristics_graph, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, 201)                                                  \
  C(dnn_heuristics_results, CUDNN_ATTR_ENGINEHEUR_RESULTS, 202)                                                        \
  C(dnn_configuration, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, 3)                                                          \
  C(dnn_configuration_engine, CUDNN_ATTR_ENGINECFG_ENGINE, 300)                                                        \
  C(dnn_engine, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 2)                                                                    \
  C(dnn_engine_numerical_notes, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, 1303)                                                \
  C(dnn_engine_behavior_notes, CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, 1305)                                                  \
  C(dnn_uses_tensor_cores, CUDNN_NUMERICAL_NOTE_TENSOR_CORE, 0)                                                        \
  C(dnn_narrows_inputs, CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS, 1)                                                   \
  C(dnn_rounds_parts, CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION, 2)                                             \
  C(dnn_uses_fft, CUDNN_NUMERICAL_NOTE_FFT, 3)                                                                         \
  C(dnn_is_nondeterministic, CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC, 4)                                                 \
  C(dnn_uses_winograd, CUDNN_NUMERICAL_NOTE_WINOGRAD, 5)                                                               \
  C(dnn_compiles_at_run_time, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION, 0)                                              \
  C(dnn_plan, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR, 5)                                                              \
  C(dnn_plan_handle, CUDNN_ATTR_EXECUTION_PLAN_HANDLE, 400)                                                            \
  C(dnn_plan_configuration, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, 401)                                              \
  C(dnn_plan_workspace_bytes, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, 402)                                           \
  C(dnn_arguments, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR, 16)                                                          \
  C(dnn_arguments_ids, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, 1000)                                                       \
  C(dnn_arguments_addresses, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, 1001)                                              \
  C(dnn_arguments_workspace, CUDNN_ATTR_VARIANT_PACK_WORKSPACE, 1003)
// clang-format on

TENSLET_DNN_CONSTANTS(TENSLET_CUDA_CONSTANT)

struct DnnApi {
  TENSLET_DNN_FUNCTIONS(TENSLET_CUDA_MEMBER)
};

}  // namespace tenslet::detail::gpu::cuda
