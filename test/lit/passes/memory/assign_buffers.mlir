// RUN: lockstep-opt %s --ls-assign-buffers --split-input-file --verify-diagnostics | FileCheck %s

// Each tensor takes 400 bytes, and 512 with its alignment.
// CHECK: ls.arena_bytes = 1536
// CHECK: @x : {{.*}} {ls.offset = 0 : i64}
!t = tensor<100xf32>
ls.global input @x : !t

// CHECK-LABEL: @first
// CHECK-NEXT: ls.load {{.*}} array<i64: 0>
// CHECK-NEXT: ls.silu {{.*}} array<i64: 512>
// CHECK-NEXT: ls.silu {{.*}} array<i64: 1024>
// CHECK-NEXT: dist.all_reduce {{.*}} array<i64: 1024>, {{.*}} ls.workspace = array<i64: 512, 400>
// CHECK-NEXT: ls.add {{.*}} array<i64: 512>
func.func @first() {
  %0 = ls.load @x : !t
  %1 = ls.silu %0 : (!t) -> !t
  %2 = ls.silu %1 : (!t) -> !t
  %3 = dist.all_reduce %2 over <{tensor:2}> : !t -> !t
  %4 = ls.add %0, %3 : (!t, !t) -> !t
  return
}

// CHECK-LABEL: @second
// CHECK-NEXT: ls.constant {{.*}} array<i64: 512>
func.func @second() {
  %0 = ls.constant {value = 1.0 : f32} : () -> !t
  return
}

// -----

func.func @too_early() {
  // expected-error @+1 {{still has the shape of one device; run dist-localize first}}
  %0 = ls.constant {value = 1.0 : f32, dist.shardings = [#dist.sharding<[{data:2}]>]}
      : () -> tensor<4xf32>
  return
}
