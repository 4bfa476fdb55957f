// RUN: lockstep-opt %s --ls-scale-loss | FileCheck %s

// CHECK: ls.global input @loss_scale : tensor<f32>
// CHECK: %[[SCALE:.*]] = ls.load @loss_scale
// CHECK-NEXT: %[[FACTORS:.*]] = ls.broadcast %[[SCALE]]
// CHECK-NEXT: %[[WEIGHTS:.*]] = ls.multiply %{{.*}}, %[[FACTORS]]
// CHECK-NEXT: ls.minimize %{{.*}} times %[[WEIGHTS]]
!t = tensor<2x4xf32>
ls.global input @terms : !t
func.func @micro_batch() {
  %terms = ls.load @terms : !t
  %weights = ls.constant {value = 0.125 : f32} : () -> !t
  ls.minimize %terms times %weights : !t
  return
}
