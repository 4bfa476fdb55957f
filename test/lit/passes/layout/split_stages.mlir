// RUN: lockstep-opt %s --dist-split-stages="stages=2 chunks=2 schedule=ZBH1" \
// RUN:   --split-input-file --verify-diagnostics | FileCheck %s
// RUN: not lockstep-opt %s --dist-split-stages="stages=2 chunks=2 schedule=ZBV" \
// RUN:   --split-input-file 2>&1 | FileCheck %s --check-prefix=BAD
// BAD: there is no schedule ZBV for 2 chunk(s) on 2 stage(s)

// CHECK-LABEL: module @stage.0
// CHECK-NOT: @last
// CHECK-LABEL: func @forward.0
// CHECK: %[[HIDDEN:.*]] = ls.linear
// CHECK-NEXT: ls.store %[[HIDDEN]] to @[[SENT:carried.[0-9]+]]
// CHECK-LABEL: func @weights.0
// CHECK: ls.linear_weight_grad
// CHECK-LABEL: func @send.forward.0
// CHECK-NEXT: ls.load @{{carried.[0-9]+}}
// CHECK-NEXT: dist.send %{{.*}} to [1] {dist.stream = "send_next"}
// CHECK-LABEL: func @update
// CHECK: dist.all_reduce %{{.*}} over <{}> {stages = array<i64: 0, 1>}

// CHECK-LABEL: module @stage.1
// CHECK: parameter @shared : tensor<8x8xf32> {copy}
// CHECK: reference @last
// CHECK-LABEL: func @backward.1
// CHECK-NOT: ls.linear_weight_grad
// CHECK: ls.linear_input_grad
// CHECK-LABEL: func @weights.1
// CHECK: ls.linear_weight_grad
// CHECK-LABEL: func @receive.forward.1
// CHECK-NEXT: dist.receive from [0]
!x = tensor<1x4x8xf32>
!w = tensor<8x8xf32>
ls.global input @x : !x
ls.global parameter @shared : !w
ls.global gradient @gradient : !w {follows = @shared}
ls.global reference @last : !w
func.func @micro_batch() {
  %x = ls.load @x : !x
  %shared = ls.load @shared : !w
  %0 = ls.linear %x, %shared : (!x, !w) -> !x
  ls.section 1
  %last = ls.load @last : !w
  %1 = ls.linear %0, %shared : (!x, !w) -> !x
  %2 = ls.linear %1, %last : (!x, !w) -> !x
  ls.section 1 backward
  %3 = ls.linear_input_grad (%2) by (%shared) : (!x) by (!w) -> !x
  %4 = ls.load @gradient : !w
  %5 = ls.linear_weight_grad %2, %0, %4 : (!x, !x, !w) -> !w
  ls.store %5 to @gradient : !w
  ls.section 0 backward
  %6 = ls.load @gradient : !w
  %7 = ls.linear_weight_grad %3, %x, %6 : (!x, !x, !w) -> !w
  ls.store %7 to @gradient : !w
  return
}
func.func @update() {
  %0 = ls.load @gradient : !w
  ls.store %0 to @shared : !w
  return
}

// -----

ls.global parameter @w : tensor<4xf32>
func.func @micro_batch() {
  ls.section 1
  %w = ls.load @w : tensor<4xf32>
  %0 = ls.convert %w : (tensor<4xf32>) -> tensor<4xf32>
  ls.section 0
  // expected-error @+1 {{is in chunk 0, but needs a result of chunk 1, which runs later}}
  %1 = ls.convert %0 : (tensor<4xf32>) -> tensor<4xf32>
  return
}
func.func @update() { return }

// -----

func.func @micro_batch() {
  // expected-error @+1 {{begins chunk 2 of only 2}}
  ls.section 2
  return
}
func.func @update() { return }

// -----

// expected-error @+1 {{a step needs the functions @micro_batch and @update}}
module {}
