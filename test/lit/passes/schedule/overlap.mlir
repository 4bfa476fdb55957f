// RUN: lockstep-opt %s --dist-overlap | FileCheck %s

#silu = #ls<expression "v1: a = token 1; b = sigmoid a; c = multiply a b; return c">
!x = tensor<1x4x8xf32, #ls.live<@tokens>>
!w = tensor<8x8xf32>
!shard = tensor<4x8xf32>
ls.global input @tokens : tensor<1xi32>
ls.global input @x : !x
ls.global parameter @first : !shard
ls.global parameter @second : !shard
ls.global gradient @gradient : !w

// CHECK-LABEL: @weight_gradient_fills_the_wait
// CHECK: %[[SUM:.*]] = dist.all_reduce {{.*}} {dist.stream = "communication"}
// CHECK-NEXT: ls.linear_weight_grad
// CHECK-NEXT: ls.store
// CHECK-NEXT: dist.finish {dist.stream = "communication"}
// CHECK-NEXT: ls.rowwise(%[[SUM]])
func.func @weight_gradient_fills_the_wait() {
  %x = ls.load @x : !x
  %0 = ls.load @gradient : !w
  %1 = ls.linear_weight_grad %x, %x, %0 : (!x, !x, !w) -> !w
  ls.store %1 to @gradient : !w
  %2 = ls.rowwise(%x) #silu : (!x) -> !x
  %3 = dist.all_reduce %2 over <{tensor:2}> : !x -> !x
  %4 = ls.rowwise(%3) #silu : (!x) -> !x
  return
}

// CHECK-LABEL: @prefetch
// CHECK: %[[FIRST:.*]] = dist.all_gather {{.*}} {dist.stream = "state"}
// CHECK: %[[SECOND:.*]] = dist.all_gather {{.*}} {dist.stream = "state"}
// CHECK-NEXT: dist.finish {dist.stream = "state"}
// CHECK-NEXT: ls.linear %{{.*}}, %[[FIRST]]
// CHECK-NEXT: dist.finish {dist.stream = "state"}
// CHECK-NEXT: ls.linear %{{.*}}, %[[SECOND]]
func.func @prefetch() {
  %x = ls.load @x : !x
  %0 = ls.load @first : !shard
  %1 = dist.all_gather %0 over <{data:2}> along 0 : !shard -> !w
  %2 = ls.linear %x, %1 : (!x, !w) -> !x
  %3 = ls.load @second : !shard
  %4 = dist.all_gather %3 over <{data:2}> along 0 : !shard -> !w
  %5 = ls.linear %2, %4 : (!x, !w) -> !x
  return
}

// CHECK-LABEL: @nothing_is_left_in_flight
// CHECK: dist.finish
// CHECK-NEXT: return
func.func @nothing_is_left_in_flight() {
  %0 = ls.load @gradient : !w
  %1 = dist.all_reduce %0 over <{data:2}> : !w -> !w
  return
}
