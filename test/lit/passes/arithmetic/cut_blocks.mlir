// RUN: lockstep-opt %s --ls-cut-blocks=block=64 | FileCheck %s

!x = tensor<2x128x8xf32>
!w = tensor<8x8xf32>
!ids = tensor<2x128xi32>
!each = tensor<2x128xf32>

// CHECK: ls.linear_weight_grad {{.*}} {block = 64 : i64}
// CHECK: ls.head_grad {{.*}} {block = 64 : i64, vocabulary
// CHECK: ls.head_input_grad {{.*}} {block = 64 : i64, vocabulary
// CHECK-NOT: block
func.func @micro_batch(%x: !x, %w: !w, %ids: !ids, %each: !each) {
  %0 = ls.linear_weight_grad %x, %x, %w : (!x, !x, !w) -> !w
  %1:2 = ls.head_grad %x, %w, %ids, %each, %each, %0 {vocabulary = 8}
      : (!x, !w, !ids, !each, !each, !w) -> (!x, !w)
  %2 = ls.head_input_grad %x, %w, %ids, %each, %each {vocabulary = 8}
      : (!x, !w, !ids, !each, !each) -> !x
  %3 = ls.embedding_grad %ids, %x, %1#1 : (!ids, !x, !w) -> !w
  return
}
