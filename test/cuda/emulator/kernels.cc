// The real kernels, as C++. The shim folder comes first on the include path.
// NOLINTBEGIN(bugprone-suspicious-include)
#include "runtime/cuda/kernels/attention.cu"
#include "runtime/cuda/kernels/elementwise.cu"
#include "runtime/cuda/kernels/experts.cu"
#include "runtime/cuda/kernels/head.cu"
#include "runtime/cuda/kernels/lookup.cu"
#include "runtime/cuda/kernels/movement.cu"
#include "runtime/cuda/kernels/optimizer.cu"
#include "runtime/cuda/kernels/reference_attention.cu"
#include "runtime/cuda/kernels/reference_attention_backward.cu"
#include "runtime/cuda/kernels/reference_product.cu"
#include "runtime/cuda/kernels/rotary.cu"
#include "runtime/cuda/kernels/sampling.cu"
#include "runtime/cuda/kernels/slabs.cu"
// NOLINTEND(bugprone-suspicious-include)
