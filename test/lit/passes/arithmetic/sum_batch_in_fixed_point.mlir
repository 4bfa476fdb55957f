// RUN: lockstep-opt %s --ls-sum-batch-in-fixed-point --split-input-file \
// RUN:   --verify-diagnostics | FileCheck %s

// Two ops share the range: one contributes once a block, and the other once a token.
// CHECK: ls.global gradient @gradient : tensor<8x8xi64>
// CHECK: ls.linear_weight_grad {{.*}} {contributions = @step_blocks, gradient_index = 0 : i64, writers = 2 : i64} {{.*}} -> tensor<8x8xi64>
// CHECK: ls.embedding_grad {{.*}} {contributions = @step_tokens, gradient_index = 0 : i64, writers = 2 : i64} {{.*}} -> tensor<8x8xi64>
// CHECK: ls.global input @step_blocks : tensor<i64> {source = "step_blocks"}
// CHECK: ls.global input @fraction_bits : tensor<1xi32>
!x = tensor<2x4x8xf32>
!w = tensor<8x8xf32>
ls.global gradient @gradient : !w
func.func @micro_batch() {
  %x = ls.rowwise() "v1: a = number 1; return a" : () -> !x
  %ids = ls.load @ids : tensor<2x4xi32>
  %0 = ls.load @gradient : !w
  %1 = ls.linear_weight_grad %x, %x, %0 : (!x, !x, !w) -> !w
  %2 = ls.embedding_grad %ids, %x, %1 : (tensor<2x4xi32>, !x, !w) -> !w
  ls.store %2 to @gradient : !w
  return
}
ls.global input @ids : tensor<2x4xi32>

// -----

!x = tensor<2x4x8xf32>
!w = tensor<8x8xf32>
func.func @micro_batch() {
  %x = ls.rowwise() "v1: a = number 1; return a" : () -> !x
  %0 = ls.zeros : !w
  // expected-error @+1 {{must add to a gradient global}}
  %1 = ls.linear_weight_grad %x, %x, %0 : (!x, !x, !w) -> !w
  return
}
