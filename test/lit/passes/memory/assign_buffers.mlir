// RUN: lockstep-opt %s --ls-assign-buffers --split-input-file --verify-diagnostics | FileCheck %s

// Each tensor takes 400 bytes, and 512 with its alignment.
// CHECK: ls.arena_bytes = 1536
// CHECK: @x : {{.*}} {ls.offset = 0 : i64}
#silu = #ls<expression "v1: a = token 1; b = sigmoid a; c = multiply a b; return c">
#add = #ls<expression "v1: a = token 1; b = token 1; c = add a b; return c">
!t = tensor<1x100xf32>
ls.global input @x : !t

// CHECK-LABEL: @first
// CHECK-NEXT: ls.load {{.*}} array<i64: 0>
// CHECK-NEXT: ls.rowwise{{.*}} array<i64: 512>
// CHECK-NEXT: ls.rowwise{{.*}} array<i64: 1024>
// CHECK-NEXT: dist.all_reduce {{.*}} array<i64: 1024>, {{.*}} ls.workspace = array<i64: 512, 400>
// CHECK-NEXT: ls.rowwise{{.*}} array<i64: 512>
func.func @first() {
  %0 = ls.load @x : !t
  %1 = ls.rowwise(%0) #silu : (!t) -> !t
  %2 = ls.rowwise(%1) #silu : (!t) -> !t
  %3 = dist.all_reduce %2 over <{tensor:2}> : !t -> !t
  %4 = ls.rowwise(%0, %3) #add : (!t, !t) -> !t
  return
}

// CHECK-LABEL: @second
// CHECK-NEXT: ls.rowwise{{.*}} array<i64: 512>
func.func @second() {
  %0 = ls.rowwise() "v1: a = number 1; return a" : () -> !t
  return
}

// -----

func.func @too_early() {
  // expected-error @+1 {{still has the shape of one device; run dist-localize first}}
  %0 = ls.rowwise() "v1: a = number 1; return a"
      {dist.shardings = [#dist.sharding<[{data:2}, {}]>]} : () -> tensor<4x1xf32>
  return
}
