// The real Hopper kernels, as C++. The shim folder comes first on the include path.
// NOLINTBEGIN(bugprone-suspicious-include)
#include "runtime/cuda/kernels/hopper/attention_backward.cu"
#include "runtime/cuda/kernels/hopper/attention_forward.cu"
#include "runtime/cuda/kernels/hopper/head_products.cu"
#include "runtime/cuda/kernels/hopper/linear_products.cu"
// NOLINTEND(bugprone-suspicious-include)
