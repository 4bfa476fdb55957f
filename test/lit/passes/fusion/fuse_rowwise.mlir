// RUN: lockstep-opt %s --ls-fuse-rowwise | FileCheck %s

#exp = #ls<expression "v1: a = token 1; b = exp a; return b">
#add = #ls<expression "v1: a = token 1; b = token 1; c = add a b; return c">
#share_of_4 = #ls<expression "v1: a = token 4; b = sum a; c = divide a b; return c">
#share_of_8 = #ls<expression "v1: a = token 8; b = sum a; c = divide a b; return c">
!x = tensor<1x4x8xbf16>

// The tensor between them is gone, but its rounding is not.
// CHECK-LABEL: @keeps_the_rounding
// CHECK-NEXT: ls.rowwise(%arg0, %arg1)
// CHECK-SAME: "v1: a = token 1; b = token 1; c = exp a; d = to_bfloat16 c; e = add d b; return e"
// CHECK-NEXT: return
func.func @keeps_the_rounding(%x: !x, %y: !x) -> !x {
  %0 = ls.rowwise(%x) #exp : (!x) -> !x
  %1 = ls.rowwise(%0, %y) #add : (!x, !x) -> !x
  return %1 : !x
}

// A residual takes on the groups of its norm, and stays a result for its other user.
// CHECK-LABEL: @two_results
// CHECK-NEXT: %[[BOTH:.*]]:2 = ls.rowwise(%arg0, %arg1) "v1: a = token 8; b = token 8; c = add a b;
// CHECK-NEXT: return %[[BOTH]]#0, %[[BOTH]]#1
func.func @two_results(%x: !x, %y: !x) -> (!x, !x) {
  %0 = ls.rowwise(%x, %y) #add : (!x, !x) -> !x
  %1 = ls.rowwise(%0) #share_of_8 : (!x) -> !x
  return %0, %1 : !x, !x
}

// CHECK-LABEL: @other_groups
// CHECK-COUNT-2: ls.rowwise
func.func @other_groups(%x: !x) -> !x {
  %0 = ls.rowwise(%x) #share_of_4 : (!x) -> !x
  %1 = ls.rowwise(%0) #share_of_8 : (!x) -> !x
  return %1 : !x
}

// CHECK-LABEL: @no_tensor_in_common
// CHECK-COUNT-2: ls.rowwise
func.func @no_tensor_in_common(%x: !x, %y: !x) -> (!x, !x) {
  %0 = ls.rowwise(%x) #exp : (!x) -> !x
  %1 = ls.rowwise(%y) #exp : (!x) -> !x
  return %0, %1 : !x, !x
}
