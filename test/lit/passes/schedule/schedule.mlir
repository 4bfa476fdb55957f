// RUN: lockstep-opt %s --dist-split-stages="stages=2 chunks=2" \
// RUN:   --dist-schedule="stages=2 chunks=2 micro-batches=3" | FileCheck %s
// RUN: lockstep-opt %s --dist-schedule=micro-batches=3 | FileCheck %s --check-prefix=ONE
// RUN: not lockstep-opt %s --dist-schedule="stages=2 chunks=2" 2>&1 | FileCheck %s --check-prefix=BAD
// ONE: ls.run @micro_batch on 3 from 0
// BAD: a schedule needs micro-batches, and the 2 stage(s) that dist-split-stages makes

// The first stage is one micro-batch ahead, and each receive starts a unit before its use.
// CHECK-LABEL: module @stage.0
// CHECK-LABEL: func @schedule
// CHECK-NEXT: ls.run @forward.0 on 1 from 0
// CHECK-NEXT: ls.run @send.forward.0 on 1 from 0
// CHECK-NEXT: ls.run @receive.backward.0 on 1 from 0
// CHECK-NEXT: ls.run @forward.0 on 1 from 1
// CHECK: ls.run @finish.receive_next on 1 from 0
// CHECK-NEXT: ls.run @backward.0 on 1 from 0
// CHECK: ls.run @forward.0 on 1 from 2
// CHECK: ls.run @backward.0 on 1 from 1
// CHECK: ls.run @backward.0 on 1 from 2
// CHECK-LABEL: module @stage.1
// CHECK-LABEL: func @schedule
// CHECK: ls.run @forward.1 on 1 from 0
// CHECK: ls.run @backward.1 on 1 from 0
// CHECK: ls.run @forward.1 on 1 from 1
// CHECK: ls.run @finish.send_next on 1 from 2
// CHECK-NEXT: return
!t = tensor<4xf32>
ls.global parameter @w : !t
func.func @micro_batch() {
  %w = ls.load @w : !t
  %0 = ls.silu %w : (!t) -> !t
  ls.section 1
  %1 = ls.silu %0 : (!t) -> !t
  ls.section 1 backward
  %2 = ls.silu_grad %0, %1 : (!t, !t) -> !t
  ls.section 0 backward
  %3 = ls.silu_grad %w, %2 : (!t, !t) -> !t
  return
}
func.func @update() { return }
