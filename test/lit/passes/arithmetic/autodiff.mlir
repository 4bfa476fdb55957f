// RUN: lockstep-opt %s --ls-autodiff --split-input-file --verify-diagnostics | FileCheck %s

// The weight is used twice, so it gets two contributions. The reference one gets none, and neither
// does the input. The annotation leaves no trace in the backward pass.
// CHECK: ls.global gradient @gradient.w : tensor<8x8xf32> {follows = @w, source = "w"}
// CHECK-NEXT: ls.global sum @faults : tensor<1xi64>
// CHECK-NOT: gradient.reference
// CHECK: %[[X:.*]] = ls.linear
// CHECK: %[[W:.*]] = ls.load @w
// CHECK: ls.linear %[[X]], %[[W]]
// CHECK: %[[ANNOTATED:.*]] = dist.constrain
// CHECK: %[[SEED:.*]] = ls.rowwise()
// CHECK: %[[THROUGH:.*]] = ls.linear_input_grad(%[[SEED]]) by(%[[W]])
// CHECK: %[[DH:.*]] = ls.rowwise(%[[SEED]], %[[THROUGH]])
// CHECK: %[[SUM:.*]] = ls.load @gradient.w
// CHECK: %[[NEW:.*]] = ls.linear_weight_grad %[[SEED]], %[[ANNOTATED]], %[[SUM]]
// CHECK-SAME: fault_index = 0 : i64, faults = @faults
// CHECK-NEXT: ls.store %[[NEW]] to @gradient.w
// CHECK-NEXT: ls.load @gradient.w
// CHECK-NEXT: ls.linear_weight_grad %[[DH]], %[[X]]
// CHECK-NEXT: ls.store
// CHECK-NEXT: return
#add = #ls<expression "v1: a = token 1; b = token 1; c = add a b; return c">
!x = tensor<1x4x8xf32>
!w = tensor<8x8xf32>
ls.global input @x : !x
ls.global reference @reference : !w
ls.global parameter @w : !w {source = "w"}
func.func @micro_batch() {
  %input = ls.load @x : !x
  %reference = ls.load @reference : !w
  %x = ls.linear %input, %reference : (!x, !w) -> !x
  %w = ls.load @w : !w
  %h = ls.linear %x, %w : (!x, !w) -> !x
  %annotated = dist.constrain %h to <[?, ?, {}]> : !x
  %y = ls.linear %annotated, %w : (!x, !w) -> !x
  %z = ls.rowwise(%h, %y) #add : (!x, !x) -> !x
  %seed = ls.rowwise() "v1: a = number 1; return a" : () -> !x
  ls.minimize %z times %seed : !x
  return
}

// -----

// expected-error @+1 {{a step needs an ls.minimize}}
module {
}

// -----

func.func @micro_batch() {
  %0 = ls.rowwise() "v1: a = number 1; return a" : () -> tensor<1x4xf32>
  // expected-error @+1 {{the loss depends on no parameter}}
  ls.minimize %0 times %0 : tensor<1x4xf32>
  return
}

// -----

!t = tensor<1x4xf32>
ls.global parameter @w : !t
func.func @micro_batch() {
  %w = ls.load @w : !t
  // expected-error @+1 {{it takes a parameter where only an activation can get a gradient}}
  %0 = ls.rowwise(%w) "v1: a = token 1; b = exp a; return b" : (!t) -> !t
  ls.minimize %0 times %0 : !t
  return
}

// -----

!t = tensor<4xf32>
ls.global parameter @w : !t
func.func @micro_batch() {
  %w = ls.load @w : !t
  // expected-error @+1 {{cannot be differentiated: it has no gradient rule}}
  %0 = ls.convert %w : (!t) -> !t
  ls.minimize %0 times %0 : !t
  return
}

// -----

!q = tensor<1x1x8xf32>
!k = tensor<1x4x8xf32>
ls.global parameter @w : tensor<8x8xf32>
func.func @micro_batch(%x: !q, %k: !k, %limits: tensor<1x4xi32>) {
  %w = ls.load @w : tensor<8x8xf32>
  %q = ls.linear %x, %w : (!q, tensor<8x8xf32>) -> !q
  // expected-error @+1 {{its queries are not the same tokens as its keys}}
  %0:2 = ls.attention %q, %k, %k, %limits {head_size = 8}
      : (!q, !k, !k, tensor<1x4xi32>) -> (!q, tensor<1x1x1xf32>)
  ls.minimize %0#0 times %x : !q
  return
}

// -----

// A rowwise op's gradients are expressions too, and a frozen weight gets none.
// CHECK-NOT: gradient.shift
// CHECK: %[[X:.*]] = ls.load @x
// CHECK: %[[SUM:.*]] = ls.load @gradient.gain
// CHECK-NEXT: ls.rowwise_weight_grad(%[[X]], %[[X]], %[[SUM]])
// CHECK-SAME: "v1: a = token 1; b = token 1; c = multiply b a; return c"
// CHECK-NEXT: ls.store
// CHECK-NEXT: return
!x = tensor<1x4x8xf32>
!w = tensor<8xf32>
ls.global input @x : !x
ls.global parameter @gain : !w
ls.global frozen @shift : !w
func.func @micro_batch() {
  %x = ls.load @x : !x
  %gain = ls.load @gain : !w
  %shift = ls.load @shift : !w
  %0 = ls.rowwise(%x, %gain, %shift)
      "v1: a = token 1; b = weight 1; c = weight 1; d = multiply a b; e = add d c; return e"
      : (!x, !w, !w) -> !x
  ls.minimize %0 times %x : !x
  return
}
