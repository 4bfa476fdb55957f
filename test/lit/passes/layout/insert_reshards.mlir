// RUN: lockstep-opt %s --dist-insert-reshards --split-input-file --verify-diagnostics \
// RUN:   --mlir-print-local-scope | FileCheck %s

#add = #ls<expression "v1: a = token 1; b = token 1; c = add a b; return c">
!x = tensor<1x4x12xf32>
!w = tensor<12x12xf32>
ls.global input @x : !x
ls.global parameter @w : !w {dist.sharding = #dist.sharding<[{}, {tensor:2} from "the plan"]>}

// CHECK-LABEL: @whole_subtrees
// CHECK: %[[X:.*]] = dist.reshard {{.*}} from <[{}, {}, {}]> to <[{}, {}, {tensor:2} from "the plan"]>
// CHECK: %[[Y:.*]] = ls.linear %[[X]], {{.*}} {dist.grain_axes = #dist.axes<{tensor:2}>
// CHECK: %[[SUM:.*]] = dist.reshard %[[Y]] from <[{}, {}, {}] unreduced {tensor:2}> to <[{}, {}, {}]>
// CHECK-NEXT: ls.rowwise(%[[SUM]], %[[SUM]])
func.func @whole_subtrees() {
  %x = ls.load @x : !x
  %w = ls.load @w : !w
  %0 = ls.linear %x, %w {grains = 4} : (!x, !w) -> !x
  %1 = ls.rowwise(%0, %0) #add : (!x, !x) -> !x
  return
}

// Half of six grains is no subtree, and one grain cannot be halved. One gather serves both.
// CHECK-LABEL: @gathered
// CHECK: %[[W:.*]] = dist.reshard {{.*}} to <[{}, {}]>
// CHECK-NEXT: ls.linear %{{.*}}, %[[W]] {grains = 6 : i64}
// CHECK-NEXT: ls.linear %{{.*}}, %[[W]] {grains = 1 : i64}
func.func @gathered() {
  %x = ls.load @x : !x
  %w = ls.load @w : !w
  // expected-remark @+1 {{reshards an operand of 576 bytes}}
  %0 = ls.linear %x, %w {grains = 6} : (!x, !w) -> !x
  // expected-remark @+1 {{the split comes from the plan}}
  %1 = ls.linear %x, %w {grains = 1} : (!x, !w) -> !x
  return
}

// -----

// The sum stays partial until it is read, and a replicated term is added by one rank.
// CHECK-LABEL: @accumulate
// CHECK-NOT: dist.reshard
// CHECK: ls.accumulate_sum %{{.*}} {dist.shardings
// CHECK-NEXT: %[[SUM:.*]] = ls.accumulate_sum %{{.*}} {dist.first_of = #dist.axes<{tensor:2}>
// CHECK-NEXT: ls.store %[[SUM]] to @sum
// CHECK-NEXT: %[[TOTAL:.*]] = dist.reshard %[[SUM]] from <[{}] unreduced {tensor:2}> to <[{}]>
// CHECK-NEXT: ls.store %[[TOTAL]] to @total
!sum = tensor<13xi64>
ls.global input @split : tensor<4xf32> {dist.sharding = #dist.sharding<[{tensor:2}]>}
ls.global input @replicated : tensor<4xf32>
ls.global sum @sum : !sum {dist.sharding = #dist.sharding<[{}] unreduced {tensor:2}>}
ls.global output @total : !sum
func.func @accumulate() {
  %split = ls.load @split : tensor<4xf32>
  %replicated = ls.load @replicated : tensor<4xf32>
  %0 = ls.load @sum : !sum
  %1 = ls.accumulate_sum %split, %0 : (tensor<4xf32>, !sum) -> !sum
  %2 = ls.accumulate_sum %replicated, %1 : (tensor<4xf32>, !sum) -> !sum
  ls.store %2 to @sum : !sum
  ls.store %2 to @total : !sum
  return
}

// -----

// A 16-bit result is rounded once, after the top of its tree.
// CHECK-LABEL: @wide_partial
// CHECK: ls.linear {{.*}} -> tensor<1x4x12xf32>
// CHECK-NEXT: dist.reshard {{.*}} : tensor<1x4x12xf32> -> tensor<1x4x12xbf16>
!x = tensor<1x4x12xbf16>
!w = tensor<12x12xbf16>
ls.global input @x : !x
ls.global parameter @w : !w {dist.sharding = #dist.sharding<[{}, {tensor:2}]>}
func.func @wide_partial() {
  %x = ls.load @x : !x
  %w = ls.load @w : !w
  %0 = ls.linear %x, %w {grains = 2} : (!x, !w) -> !x
  return
}

// -----

func.func @no_rule() {
  %0 = ls.rowwise() "v1: a = number 1; return a" : () -> tensor<1x4xf32>
  // expected-error @+1 {{has no factor rule, so it cannot be sharded}}
  ls.minimize %0 times %0 : tensor<1x4xf32>
  return
}
