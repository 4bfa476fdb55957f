// RUN: lockstep-opt %s --split-input-file --verify-diagnostics | FileCheck %s

// Labels are given anew, equal statements are one, and those that nothing needs go.
// CHECK: ls.rowwise(%arg0) "v1: a = token 4; b = exp a; c = add b b; return c"
!x = tensor<1x4x8xf32>
func.func @round_trip(%x: !x) {
  %0 = ls.rowwise(%x) "v1: x = token 4; p = exp x; q = exp x; idle = sum x; y = add p q; return y"
      : (!x) -> !x
  return
}

// -----

!x = tensor<1x4x8xf32>
func.func @version(%x: !x) {
  // expected-error @+1 {{does not start with `v1:`}}
  %0 = ls.rowwise(%x) "v2: a = token 1; return a" : (!x) -> !x
  return
}

// -----

!x = tensor<1x4x8xf32>
func.func @slice(%x: !x) {
  // expected-error @+1 {{has the statement `b = take a 2 1 4`}}
  %0 = ls.rowwise(%x) "v1: a = token 4; b = take a 2 1 4; return b" : (!x) -> !x
  return
}

// -----

!x = tensor<1x4x8xf32>
func.func @operands(%x: !x) {
  // expected-error @+1 {{has an expression of 2 input(s) and 1 result(s)}}
  %0 = ls.rowwise(%x) "v1: a = token 1; b = token 1; c = add a b; return c" : (!x) -> !x
  return
}

// -----

!x = tensor<1x4x8xf32>
func.func @shared(%x: !x, %w: tensor<8xf32>) {
  // expected-error @+1 {{needs 1 group(s) of 4, not 8 elements, in operand 1}}
  %0 = ls.rowwise(%x, %w) "v1: a = token 4; b = shared_weight 4; c = add a b; return c"
      : (!x, tensor<8xf32>) -> !x
  return
}

// -----

func.func @tokens(%x: tensor<1x5x8xf32>) {
  // expected-error @+1 {{needs the rows and tokens of its other tensors in operand 0}}
  %0 = ls.rowwise(%x) "v1: a = token 1; return a" : (tensor<1x5x8xf32>) -> tensor<1x4x8xf32>
  return
}
