// RUN: lockstep-opt %s --ls-sum-batch-in-floats=type=f16 | FileCheck %s
// RUN: not lockstep-opt %s --ls-sum-batch-in-floats=type=i64 2>&1 | FileCheck %s --check-prefix=BAD
// BAD: the type must be f32, bf16 or f16, not i64

// CHECK: ls.global gradient @gradient : tensor<8x8xf16>
// CHECK: ls.linear_weight_grad {{.*}} -> tensor<8x8xf16>
!x = tensor<2x4x8xf32>
!w = tensor<8x8xf32>
ls.global gradient @gradient : !w
ls.global input @loss_scale : tensor<f32>
ls.global sum @words : tensor<13xi64>
func.func @micro_batch() {
  %x = ls.rowwise() "v1: a = number 1; return a" : () -> !x
  %0 = ls.load @gradient : !w
  %1 = ls.linear_weight_grad %x, %x, %0 : (!x, !x, !w) -> !w
  ls.store %1 to @gradient : !w
  return
}

// The gradients still hold the loss scale, so clipping divides it out.
// CHECK: %[[SCALE:.*]] = ls.load @loss_scale
// CHECK-NEXT: ls.clip_scale %{{.*}}, %{{.*}}, %[[SCALE]]
func.func @update() {
  %words = ls.load @words : tensor<13xi64>
  %0:2 = ls.clip_scale %words, %words {max_norm = 1.0}
      : (tensor<13xi64>, tensor<13xi64>) -> (tensor<f32>, tensor<f32>)
  return
}
