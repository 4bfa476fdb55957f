// RUN: lockstep-opt %s --ls-add-optimizer='weight-decay=0.5 max-norm=2' --split-input-file \
// RUN:   --verify-diagnostics | FileCheck %s

// CHECK: ls.global first_moment @first_moment.w : tensor<4x4xf32> {follows = @w}
// CHECK: ls.global second_moment @second_moment.norm
// CHECK-LABEL: @update()
// CHECK: %[[DW:.*]] = ls.load @gradient.w
// CHECK: %[[DNORM:.*]] = ls.load @gradient.norm
// CHECK: %[[PART:.*]] = ls.accumulate_squares %[[DW]]
// CHECK: %[[ALL:.*]] = ls.accumulate_squares %[[DNORM]], %[[PART]]
// CHECK: %[[NORM:.*]], %[[SCALE:.*]] = ls.clip_scale %[[ALL]], {{.*}}max_norm = 2.0
// CHECK: ls.store %[[NORM]] to @output.grad_norm
// CHECK: ls.clear @faults
// CHECK: %[[NEW:[a-z_]*]], {{.*}} = ls.adamw %[[DW]], %[[SCALE]], {{.*}}weight_decay = 5.0
// CHECK-NEXT: ls.store %[[NEW]] to @w
// CHECK: ls.clear @gradient.w
// CHECK: ls.adamw %[[DNORM]], %[[SCALE]], {{.*}}weight_decay = 0.0
ls.global parameter @w : tensor<4x4xf32> {decays}
ls.global parameter @norm : tensor<4xf32>
ls.global gradient @gradient.w : tensor<4x4xf32> {follows = @w}
ls.global gradient @gradient.norm : tensor<4xf32> {follows = @norm}
ls.global sum @faults : tensor<2xi64>
func.func @update() {
  return
}

// -----

// expected-error @+1 {{there are no gradients yet; run ls-autodiff first}}
module {
  func.func @update() {
    return
  }
}

// -----

// expected-error @+1 {{the step has no function @update}}
module {
}
