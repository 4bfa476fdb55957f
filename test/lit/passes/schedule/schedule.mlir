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
#silu = #ls<expression "v1: a = token 1; b = sigmoid a; c = multiply a b; return c">
#multiply = #ls<expression "v1: a = token 1; b = token 1; c = multiply a b; return c">
!t = tensor<1x4xf32>
ls.global parameter @x : !t
func.func @micro_batch() {
  %x = ls.load @x : !t
  %0 = ls.rowwise(%x) #silu : (!t) -> !t
  ls.section 1
  %1 = ls.rowwise(%0) #silu : (!t) -> !t
  ls.section 1 backward
  %2 = ls.rowwise(%0, %1) #multiply : (!t, !t) -> !t
  ls.section 0 backward
  %3 = ls.rowwise(%x, %2) #multiply : (!t, !t) -> !t
  return
}
func.func @update() { return }
