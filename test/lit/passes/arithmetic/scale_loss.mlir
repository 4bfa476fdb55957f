// RUN: lockstep-opt %s --ls-scale-loss | FileCheck %s

// CHECK: ls.global input @loss_scale : tensor<f32>
// CHECK: %[[SCALE:.*]] = ls.load @loss_scale
// CHECK-NEXT: %[[WEIGHTS:.*]] = ls.rowwise(%{{.*}}, %[[SCALE]]) "{{.*}} = multiply a b;
// CHECK-NEXT: ls.minimize %{{.*}} times %[[WEIGHTS]]
!t = tensor<2x4xf32>
ls.global input @terms : !t
func.func @micro_batch() {
  %terms = ls.load @terms : !t
  %weights = ls.rowwise() "v1: a = number 1; return a" : () -> !t
  ls.minimize %terms times %weights : !t
  return
}
