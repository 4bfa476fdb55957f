// RUN: lockstep-opt %s --ls-lower-precision=type=bf16 | FileCheck %s
// RUN: not lockstep-opt %s --ls-lower-precision=type=fp8 2>&1 | FileCheck %s --check-prefix=BAD
// BAD: the type must be f32, bf16 or f16, not fp8

// CHECK: ls.global parameter @w : tensor<8x8xf32>
// CHECK: ls.global reference @reference : tensor<8x8xbf16>
// CHECK: ls.global frozen @frozen : tensor<8x8xbf16>
// CHECK: ls.global rounded @rounded.w : tensor<8x8xbf16> {follows = @w}
!x = tensor<1x4x8xbf16>
!w = tensor<8x8xf32>
ls.global parameter @w : !w
ls.global reference @reference : !w
ls.global frozen @frozen : !w
ls.global input @ids : tensor<1x4xi32>

// CHECK-LABEL: @micro_batch
// CHECK: ls.load @rounded.w : tensor<8x8xbf16>
// CHECK-NEXT: ls.embedding {{.*}} tensor<8x8xbf16>) -> tensor<1x4x8xbf16>
func.func @micro_batch() {
  %ids = ls.load @ids : tensor<1x4xi32>
  %w = ls.load @w : !w
  %x = ls.embedding %ids, %w : (tensor<1x4xi32>, !w) -> !x
  return
}

// CHECK-LABEL: @update
// CHECK-NEXT: %[[W:.*]] = ls.load @w : tensor<8x8xf32>
// CHECK-NEXT: ls.store %[[W]] to @w
// CHECK-NEXT: %[[ROUNDED:.*]] = ls.convert %[[W]]
// CHECK-NEXT: ls.store %[[ROUNDED]] to @rounded.w
func.func @update() {
  %w = ls.load @w : !w
  ls.store %w to @w : !w
  return
}
