// RUN: lockstep-opt %s --ls-merge-siblings | FileCheck %s

#add = #ls<expression "v1: a = token 1; b = token 1; c = add a b; return c">
!x = tensor<1x4x6xf32>
!y = tensor<1x4x8xf32>
!w = tensor<8x6xf32>

// CHECK-LABEL: @three
// CHECK-NEXT: ls.linear_input_grad(%arg0, %arg1, %arg2) by(%arg3, %arg4, %arg5) {grains = 2 : i64}
// CHECK-NEXT: return
func.func @three(%q: !y, %k: !y, %v: !y, %wq: !w, %wk: !w, %wv: !w) -> !x {
  %0 = ls.linear_input_grad(%v) by(%wv) {grains = 2} : (!y) by(!w) -> !x
  %1 = ls.linear_input_grad(%k) by(%wk) {grains = 2} : (!y) by(!w) -> !x
  %2 = ls.rowwise(%0, %1) #add : (!x, !x) -> !x
  %3 = ls.linear_input_grad(%q) by(%wq) {grains = 2} : (!y) by(!w) -> !x
  %4 = ls.rowwise(%2, %3) #add : (!x, !x) -> !x
  return %4 : !x
}

// CHECK-LABEL: @other_grains
// CHECK: ls.rowwise
func.func @other_grains(%y: !y, %w: !w) -> !x {
  %0 = ls.linear_input_grad(%y) by(%w) {grains = 2} : (!y) by(!w) -> !x
  %1 = ls.linear_input_grad(%y) by(%w) {grains = 4} : (!y) by(!w) -> !x
  %2 = ls.rowwise(%0, %1) #add : (!x, !x) -> !x
  return %2 : !x
}

// CHECK-LABEL: @needed_alone
// CHECK: ls.rowwise
func.func @needed_alone(%y: !y, %w: !w) -> (!x, !x) {
  %0 = ls.linear_input_grad(%y) by(%w) {grains = 2} : (!y) by(!w) -> !x
  %1 = ls.linear_input_grad(%y) by(%w) {grains = 2} : (!y) by(!w) -> !x
  %2 = ls.rowwise(%0, %1) #add : (!x, !x) -> !x
  return %1, %2 : !x, !x
}
