// RUN: lockstep-opt %s --ls-fuse-swiglu | FileCheck %s

!t = tensor<4xf32>

// CHECK-LABEL: @either_side
// CHECK-NEXT: %[[FIRST:.*]] = ls.swiglu %arg0, %arg1
// CHECK-NEXT: ls.swiglu %arg1, %[[FIRST]]
// CHECK-NEXT: return
func.func @either_side(%gate: !t, %up: !t) -> !t {
  %0 = ls.silu %gate : (!t) -> !t
  %1 = ls.multiply %0, %up : (!t, !t) -> !t
  %2 = ls.silu %up : (!t) -> !t
  %3 = ls.multiply %1, %2 : (!t, !t) -> !t
  return %3 : !t
}

// CHECK-LABEL: @silu_is_needed_anyway
// CHECK-NOT: ls.swiglu
func.func @silu_is_needed_anyway(%gate: !t, %up: !t) -> (!t, !t) {
  %0 = ls.silu %gate : (!t) -> !t
  %1 = ls.multiply %0, %up : (!t, !t) -> !t
  return %0, %1 : !t, !t
}

// CHECK-LABEL: @the_gate_is_read_between
// CHECK-NOT: ls.swiglu
func.func @the_gate_is_read_between(%gate: !t) -> !t {
  %0 = ls.silu %gate : (!t) -> !t
  %1 = ls.gelu %gate : (!t) -> !t
  %2 = ls.multiply %0, %1 : (!t, !t) -> !t
  return %2 : !t
}
