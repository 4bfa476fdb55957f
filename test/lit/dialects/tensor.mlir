// RUN: lockstep-opt %s --split-input-file --verify-diagnostics | FileCheck %s

// CHECK: ls.global input @ids : tensor<2x8xi32, #ls.live<@tokens>> {source = "ids"}
ls.global input @ids : tensor<2x8xi32, #ls.live<@tokens>> {source = "ids"}

// -----

func.func @contraction(%x: tensor<1x4x8xf32>, %w: tensor<6x9xf32>) {
  // expected-error @+1 {{has size 9 in dimension 1 of operand 1, but operand 0 needs 8}}
  %0 = ls.linear %x, %w : (tensor<1x4x8xf32>, tensor<6x9xf32>) -> tensor<1x4x6xf32>
  return
}

// -----

func.func @rank(%x: tensor<1x4x8xf32>, %w: tensor<8xf32>) {
  // expected-error @+1 {{needs 2 dimensions in operand 1, which has 1}}
  %0 = ls.linear %x, %w : (tensor<1x4x8xf32>, tensor<8xf32>) -> tensor<1x4x8xf32>
  return
}

// -----

func.func @grains(%x: tensor<1x4x8xf32>, %w: tensor<6x8xf32>) {
  // expected-error @+1 {{cannot cut dimension 2 of operand 0, of size 8, into 3 equal parts}}
  %0 = ls.linear %x, %w {grains = 3} : (tensor<1x4x8xf32>, tensor<6x8xf32>) -> tensor<1x4x6xf32>
  return
}

// -----

!q = tensor<1x4x12xf32>
!k = tensor<1x4x8xf32>
func.func @groups(%q: !q, %k: !k, %limits: tensor<1x4xi32>) {
  // expected-error @+1 {{needs whole groups of whole heads of 2, but has 12 query and 8 key}}
  %0:2 = ls.attention %q, %k, %k, %limits {head_size = 2}
      : (!q, !k, !k, tensor<1x4xi32>) -> (!q, tensor<1x4x12xf32>)
  return
}

// -----

func.func @missing() {
  // expected-error @+1 {{names @weight, which is not a global}}
  ls.clear @weight
  return
}

// -----

// expected-note @+1 {{but @weight has type 'tensor<4xf32>'}}
ls.global parameter @weight : tensor<4xf32>
func.func @mistyped() {
  // expected-error @+1 {{has type 'tensor<5xf32>'}}
  %0 = ls.load @weight : tensor<5xf32>
  return
}

// -----

ls.global parameter @weight : tensor<4xf32>
// expected-error @+1 {{follows @weight, which is not a parameter of the same shape}}
ls.global gradient @gradient : tensor<5xf32> {follows = @weight}

// -----

!k = tensor<1x4x8xf32>
func.func @cap(%k: !k, %limits: tensor<1x4xi32>) {
  // expected-error @+1 {{'cap' failed to satisfy constraint: 64-bit float attribute from 1e-30}}
  %0:2 = ls.attention %k, %k, %k, %limits {head_size = 8, cap = 0.0}
      : (!k, !k, !k, tensor<1x4xi32>) -> (!k, tensor<1x4x1xf32>)
  return
}

// -----

!q = tensor<1x5x8xf32>
!k = tensor<1x4x8xf32>
func.func @offset(%q: !q, %k: !k, %limits: tensor<1x4xi32>) {
  // expected-error @+1 {{has more queries than keys}}
  %0:2 = ls.attention %q, %k, %k, %limits {head_size = 8}
      : (!q, !k, !k, tensor<1x4xi32>) -> (!q, tensor<1x5x1xf32>)
  return
}
