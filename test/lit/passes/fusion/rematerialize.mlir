// RUN: lockstep-opt %s --ls-rematerialize | FileCheck %s

#exp = #ls<expression "v1: a = token 1; b = exp a; return b">
#multiply = #ls<expression "v1: a = token 1; b = token 1; c = multiply a b; return c">
!x = tensor<1x4x8xf32>
!w = tensor<8x8xf32>

// CHECK-LABEL: @input_is_kept_anyway
// CHECK: ls.section 0 backward
// CHECK-NEXT: %[[AGAIN:.*]] = ls.rowwise(%arg0) "{{.*}} exp a
// CHECK-NEXT: ls.rowwise(%[[AGAIN]], %arg0)
func.func @input_is_kept_anyway(%x: !x) {
  %0 = ls.rowwise(%x) #exp : (!x) -> !x
  ls.section 0 backward
  %1 = ls.rowwise(%0, %x) #multiply : (!x, !x) -> !x
  return
}

// CHECK-LABEL: @input_would_have_to_be_kept
// CHECK: ls.section 0 backward
// CHECK-NEXT: ls.rowwise(%0, %0)
func.func @input_would_have_to_be_kept(%x: !x) {
  %0 = ls.rowwise(%x) #exp : (!x) -> !x
  ls.section 0 backward
  %1 = ls.rowwise(%0, %0) #multiply : (!x, !x) -> !x
  return
}

// CHECK-LABEL: @product_needs_it_stored
// CHECK: ls.section 0 backward
// CHECK-NEXT: ls.linear_weight_grad %arg0, %0
func.func @product_needs_it_stored(%x: !x, %sum: !w) {
  %0 = ls.rowwise(%x) #exp : (!x) -> !x
  ls.section 0 backward
  %1 = ls.linear_weight_grad %x, %0, %sum : (!x, !x, !w) -> !w
  return
}
