// RUN: lockstep-opt %s --ls-assign-buffers --ls-place-regions --split-input-file \
// RUN:   --verify-diagnostics | FileCheck %s

// Two micro-batches are held at a time, so the third takes the place of the first.
// CHECK: ls.arena_bytes = 1024
// CHECK: ls.run @forward on 1 from 0 {ls.offsets = array<i64: 0>}
// CHECK-NEXT: ls.run @forward on 1 from 1 {ls.offsets = array<i64: 512>}
// CHECK-NEXT: ls.run @backward on 1 from 0 {ls.offsets = array<i64: 0>}
// CHECK-NEXT: ls.run @forward on 1 from 2 {ls.offsets = array<i64: 0>}
!t = tensor<1x100xf32>
ls.global carried @kept : !t
func.func @forward() {
  %0 = ls.rowwise() "v1: a = number 1; return a" : () -> !t
  ls.store %0 to @kept : !t
  return
}
func.func @backward() {
  %0 = ls.load @kept : !t
  return
}
func.func @schedule() {
  ls.run @forward on 1 from 0
  ls.run @forward on 1 from 1
  ls.run @backward on 1 from 0
  ls.run @forward on 1 from 2
  ls.run @backward on 1 from 1
  ls.run @backward on 1 from 2
  return
}

// -----

func.func @schedule() {
  // expected-error @+1 {{names no function}}
  ls.run @gone on 1 from 0
  return
}

// -----

// expected-error @+1 {{run dist-schedule and ls-assign-buffers first}}
module {}
