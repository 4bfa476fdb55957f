// RUN: lockstep-opt %s --ls-fuse-siblings | FileCheck %s

!x = tensor<1x4x8xf32>
!w = tensor<8x8xf32>

ls.global parameter @gate : !w
ls.global parameter @up : !w

// CHECK-LABEL: @one_input
// CHECK-NEXT: %[[GATE:.*]] = ls.load @gate
// CHECK-NEXT: %[[UP:.*]] = ls.load @up
// CHECK-NEXT: %[[BOTH:.*]]:2 = ls.linears %arg0, %[[GATE]], %[[UP]] {grains = 2
// CHECK-NEXT: return %[[BOTH]]#0, %[[BOTH]]#1
func.func @one_input(%x: !x) -> (!x, !x) {
  %gate = ls.load @gate : !w
  %0 = ls.linear %x, %gate {grains = 2} : (!x, !w) -> !x
  %up = ls.load @up : !w
  %1 = ls.linear %x, %up {grains = 2} : (!x, !w) -> !x
  return %0, %1 : !x, !x
}

// CHECK-LABEL: @other_input_or_grains_or_a_gathered_weight
// CHECK-NOT: ls.linears
func.func @other_input_or_grains_or_a_gathered_weight(%x: !x, %gathered: !w) -> (!x, !x, !x) {
  %gate = ls.load @gate : !w
  %0 = ls.linear %x, %gate {grains = 2} : (!x, !w) -> !x
  %1 = ls.linear %0, %gate {grains = 2} : (!x, !w) -> !x
  %2 = ls.linear %x, %gate {grains = 1} : (!x, !w) -> !x
  %3 = ls.linear %x, %gathered {grains = 2} : (!x, !w) -> !x
  return %1, %2, %3 : !x, !x, !x
}
