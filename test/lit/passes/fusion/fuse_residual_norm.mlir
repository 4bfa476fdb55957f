// RUN: lockstep-opt %s --ls-fuse-residual-norm | FileCheck %s

!x = tensor<1x4x8xf32>
!w = tensor<8xf32>

// CHECK-LABEL: @next_to_each_other
// CHECK-NEXT: %[[SUM:.*]], %[[NORMED:.*]] = ls.add_rms_norm %arg0, %arg1, %arg2 {epsilon
// CHECK-NEXT: return %[[SUM]], %[[NORMED]]
func.func @next_to_each_other(%x: !x, %y: !x, %weight: !w) -> (!x, !x) {
  %0 = ls.add %x, %y : (!x, !x) -> !x
  %1 = ls.rms_norm %0, %weight {epsilon = 1.0e-5} : (!x, !w) -> !x
  return %0, %1 : !x, !x
}

// CHECK-LABEL: @the_sum_is_needed_first
// CHECK-NOT: ls.add_rms_norm
func.func @the_sum_is_needed_first(%x: !x, %y: !x, %weight: !w) -> (!x, !x) {
  %0 = ls.add %x, %y : (!x, !x) -> !x
  %1 = ls.silu %0 : (!x) -> !x
  %2 = ls.rms_norm %0, %weight {epsilon = 1.0e-5} : (!x, !w) -> !x
  return %1, %2 : !x, !x
}
