// RUN: lockstep-opt %s --ls-fuse-update | FileCheck %s

!w = tensor<8xf32>
!g = tensor<8xi64>
!s = tensor<f32>

ls.global gradient @gradient : !g

// CHECK-LABEL: @clears_and_rounds
// CHECK-NEXT: %[[GRADIENT:.*]] = ls.load @gradient
// CHECK-NEXT: %[[ROUNDED:[a-z_]*]], %[[ZEROS:[a-z_]*]], {{.*}} = ls.adamw_sweep %arg0, %arg0, %arg1, %[[GRADIENT]],
// CHECK-NEXT: ls.store %[[ZEROS]] to @gradient
// CHECK-NEXT: return %[[ROUNDED]]
func.func @clears_and_rounds(%s: !s, %n: tensor<i32>, %w: !w, %m: !w, %v: !w) -> tensor<8xbf16> {
  %gradient = ls.load @gradient : !g
  %0:3 = ls.adamw %gradient, %s, %s, %n, %w, %m, %v
      {beta1 = 0.9, beta2 = 0.99, epsilon = 1.0e-8, weight_decay = 0.0}
      : (!g, !s, !s, tensor<i32>, !w, !w, !w) -> (!w, !w, !w)
  %1 = ls.convert %0#0 : (!w) -> tensor<8xbf16>
  ls.clear @gradient
  return %1 : tensor<8xbf16>
}

// CHECK-LABEL: @gradient_from_elsewhere
// CHECK-NEXT: ls.adamw_sweep
// CHECK-NEXT: ls.clear @gradient
func.func @gradient_from_elsewhere(%g: !g, %s: !s, %n: tensor<i32>, %w: !w, %m: !w, %v: !w) -> !w {
  %0:3 = ls.adamw %g, %s, %s, %n, %w, %m, %v
      {beta1 = 0.9, beta2 = 0.99, epsilon = 1.0e-8, weight_decay = 0.0}
      : (!g, !s, !s, tensor<i32>, !w, !w, !w) -> (!w, !w, !w)
  ls.clear @gradient
  return %0#0 : !w
}
