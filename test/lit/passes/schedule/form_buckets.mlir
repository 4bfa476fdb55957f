// RUN: lockstep-opt %s --dist-form-buckets=least-bytes=128 | FileCheck %s

!g = tensor<8xi64>
!x = tensor<1x2x2xf32, #ls.live<@tokens>>
ls.global gradient @a : !g
ls.global gradient @b : !g
ls.global gradient @c : !g
ls.global input @tokens : tensor<1xi32>

// Two of these fill a bucket.
// CHECK-LABEL: @gradients
// CHECK: %[[BOTH:.*]]:2 = dist.all_reduce %{{.*}}, %{{.*}} over <{data:2}>
// CHECK: ls.store %[[BOTH]]#0 to @a
// CHECK: ls.store %[[BOTH]]#1 to @b
// CHECK: dist.all_reduce %{{[0-9]+}} over <{data:2}>
func.func @gradients() {
  %a = ls.load @a : !g
  %0 = dist.all_reduce %a over <{data:2}> : !g -> !g
  ls.store %0 to @a : !g
  %b = ls.load @b : !g
  %1 = dist.all_reduce %b over <{data:2}> : !g -> !g
  ls.store %1 to @b : !g
  %c = ls.load @c : !g
  %2 = dist.all_reduce %c over <{data:2}> : !g -> !g
  ls.store %2 to @c : !g
  return
}

// CHECK-LABEL: @other_groups_dependents_and_activations
// CHECK-COUNT-5: dist.all_reduce %{{[0-9]+}} over
func.func @other_groups_dependents_and_activations() {
  %a = ls.load @a : !g
  %0 = dist.all_reduce %a over <{data:2}> : !g -> !g
  %1 = dist.all_reduce %0 over <{data:2}> : !g -> !g
  %b = ls.load @b : !g
  %2 = dist.all_reduce %b over <{tensor:2}> : !g -> !g
  %x = ls.rowwise() "v1: a = number 1; return a" : () -> !x
  %y = ls.rowwise() "v1: a = number 1; return a" : () -> !x
  %3 = dist.all_reduce %x over <{tensor:2}> : !x -> !x
  %4 = dist.all_reduce %y over <{tensor:2}> : !x -> !x
  return
}
