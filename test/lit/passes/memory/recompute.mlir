// RUN: lockstep-opt %s --ls-recompute | FileCheck %s

// The section's input is kept. Of its three results, only the two that lead to the one that its
// backward pass reads are made again.
// CHECK: %[[INPUT:.*]] = ls.load
// CHECK: %[[RESULT:.*]] = ls.multiply
// CHECK: ls.section 0 backward{{$}}
// CHECK-NEXT: %[[GRADIENT:.*]] = ls.silu_grad %[[RESULT]], %[[INPUT]]
// CHECK-NEXT: ls.section 0 backward recomputed 0
// CHECK-NEXT: %[[FIRST:.*]] = ls.silu %[[INPUT]]
// CHECK-NEXT: %[[SECOND:.*]] = ls.add %[[FIRST]], %[[INPUT]]
// CHECK-NEXT: %[[NEXT:.*]] = ls.silu_grad %[[SECOND]], %[[GRADIENT]]
// CHECK-NEXT: ls.silu_grad %[[FIRST]], %[[NEXT]]
// CHECK-NEXT: return
!t = tensor<4xf32>
ls.global input @x : !t
func.func @micro_batch() {
  %x = ls.load @x : !t
  ls.section 0 recomputed 0
  %0 = ls.silu %x : (!t) -> !t
  %1 = ls.add %0, %x : (!t, !t) -> !t
  %2 = ls.multiply %1, %1 : (!t, !t) -> !t
  ls.section 0 backward
  %3 = ls.silu_grad %2, %x : (!t, !t) -> !t
  ls.section 0 backward recomputed 0
  %4 = ls.silu_grad %1, %3 : (!t, !t) -> !t
  %5 = ls.silu_grad %0, %4 : (!t, !t) -> !t
  return
}
