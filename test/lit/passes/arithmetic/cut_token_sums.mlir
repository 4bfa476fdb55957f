// RUN: lockstep-opt %s --ls-cut-grains=grains=4 | FileCheck %s

// Ranks may split a linear layer's result, so its sum is found for each of four grains first.
// CHECK: %[[H:.*]] = ls.linear
// CHECK-NEXT: %[[SUMS:.*]] = ls.rowwise(%[[H]]) "v1: a = token 16; b = sum a; return b"
// CHECK-SAME: -> tensor<1x5x4xf32>
// CHECK-NEXT: ls.rowwise(%[[SUMS]], %[[H]])
// CHECK-SAME: "v1: a = shared_token 4; b = token 16; c = sum a; d = divide b c; return d"
!x = tensor<1x5x6xf32>
!h = tensor<1x5x64xf32>
ls.global input @x : !x
ls.global parameter @up : tensor<64x6xf32>
func.func @micro_batch() {
  %x = ls.load @x : !x
  %up = ls.load @up : tensor<64x6xf32>
  %0 = ls.linear %x, %up : (!x, tensor<64x6xf32>) -> !h
  %1 = ls.rowwise(%0) "v1: a = token 64; b = sum a; c = divide a b; return c" : (!h) -> !h
  return
}
