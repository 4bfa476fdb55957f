// RUN: lockstep-opt %s --ls-recompute | FileCheck %s

// The section's input is kept. Of its three results, only the two that lead to the one that its
// backward pass reads are made again.
// CHECK: %[[INPUT:.*]] = ls.load
// CHECK-COUNT-2: ls.rowwise
// CHECK-NEXT: %[[RESULT:.*]] = ls.rowwise
// CHECK: ls.section 0 backward{{$}}
// CHECK-NEXT: %[[GRADIENT:.*]] = ls.rowwise(%[[RESULT]], %[[INPUT]])
// CHECK-NEXT: ls.section 0 backward recomputed 0
// CHECK-NEXT: %[[FIRST:.*]] = ls.rowwise(%[[INPUT]])
// CHECK-NEXT: %[[SECOND:[0-9]+]] = ls.rowwise(%[[FIRST]], %[[INPUT]])
// CHECK-NEXT: %[[NEXT:[0-9]+]] = ls.rowwise(%[[SECOND]], %[[GRADIENT]])
// CHECK-NEXT: ls.rowwise(%[[FIRST]], %[[NEXT]])
// CHECK-NEXT: {{^ *}}return
#silu = #ls<expression "v1: a = token 1; b = sigmoid a; c = multiply a b; return c">
#add = #ls<expression "v1: a = token 1; b = token 1; c = add a b; return c">
#multiply = #ls<expression "v1: a = token 1; b = token 1; c = multiply a b; return c">
!t = tensor<1x4xf32>
ls.global input @x : !t
func.func @micro_batch() {
  %x = ls.load @x : !t
  ls.section 0 recomputed 0
  %0 = ls.rowwise(%x) #silu : (!t) -> !t
  %1 = ls.rowwise(%0, %x) #add : (!t, !t) -> !t
  %2 = ls.rowwise(%1, %1) #multiply : (!t, !t) -> !t
  ls.section 0 backward
  %3 = ls.rowwise(%2, %x) #multiply : (!t, !t) -> !t
  ls.section 0 backward recomputed 0
  %4 = ls.rowwise(%1, %3) #multiply : (!t, !t) -> !t
  %5 = ls.rowwise(%0, %4) #multiply : (!t, !t) -> !t
  return
}
