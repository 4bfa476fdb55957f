// More functions on tensors, with PyTorch's names and meanings. Each is one rowwise op, which
// computes in float32. The compiler derives its gradient and its sharding, and fuses it with its
// neighbours without changing a bit.
//
// A result is float32 if one of its activations is, and otherwise has the job's precision. What is
// computed from parameters alone is not rounded, and becomes part of the op that uses it.
#pragma once

#include "frontend/tensor.h"

namespace lockstep {
// So that these do not clash with functions of the same names that a program has defined itself.
inline namespace functions {

// Groups

// Views the features as groups of `size`, such as heads: x.unflatten(-1, (-1, size)). It costs
// nothing. A parameter of two dimensions is such a view already.
Tensor unflatten(Tensor input, int64_t size);
Tensor flatten(Tensor input);
// The size of the last dimension: a group of a view, and otherwise all features.
int64_t last_size(Tensor input);

// Element by element. Operands broadcast: one may have a single group, or a last size of 1.

Tensor operator+(double left, Tensor right);
Tensor operator-(Tensor left, double right);
Tensor operator-(double left, Tensor right);
Tensor operator*(double left, Tensor right);
Tensor operator/(Tensor left, double right);
Tensor operator/(double left, Tensor right);
// 1 where it holds, else 0.
Tensor operator<(Tensor left, Tensor right);
Tensor operator<(Tensor left, double right);
Tensor operator<(double left, Tensor right);
Tensor operator>(Tensor left, double right);
Tensor operator>(double left, Tensor right);

Tensor abs(Tensor input);
Tensor square(Tensor input);
Tensor sqrt(Tensor input);
Tensor rsqrt(Tensor input);
Tensor pow(Tensor input, double exponent);
Tensor expm1(Tensor input);
Tensor log(Tensor input);
Tensor log1p(Tensor input);
Tensor sin(Tensor input);
Tensor cos(Tensor input);
Tensor tanh(Tensor input);
Tensor erf(Tensor input);
Tensor sigmoid(Tensor input);
Tensor softplus(Tensor input);
Tensor relu(Tensor input);
// By erf, as PyTorch's default is. gelu() is the approximation by tanh.
Tensor exact_gelu(Tensor input);
Tensor maximum(Tensor left, Tensor right);
Tensor minimum(Tensor left, Tensor right);
Tensor clamp(Tensor input, double least, double most);
// `if_so` where `condition` is not zero.
Tensor where(Tensor condition, Tensor if_so, Tensor if_not);
Tensor detach(Tensor input);
Tensor to_float32(Tensor input);
Tensor type_as(Tensor input, Tensor model);

// Along the last dimension of features. A reduction keeps it, with size 1, as with keepdim=True.

Tensor sum(Tensor input);
Tensor mean(Tensor input);
Tensor amax(Tensor input);
Tensor softmax(Tensor input);
Tensor log_softmax(Tensor input);
// input[..., start:stop:step]. A negative bound counts from the end, and both must lie within.
Tensor slice(Tensor input, int64_t start, int64_t stop, int64_t step = 1);
Tensor cat(const std::vector<Tensor>& parts);

// Between [rows, tokens, 1] and the float32 [rows, tokens] that losses are made of.
Tensor squeeze(Tensor input);
Tensor unsqueeze(Tensor input);

}  // namespace functions
}  // namespace lockstep
