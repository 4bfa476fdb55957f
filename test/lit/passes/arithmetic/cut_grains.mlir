// RUN: lockstep-opt %s --ls-cut-grains=grains=4 --split-input-file | FileCheck %s
// RUN: not lockstep-opt %s --ls-cut-grains=grains=65 --split-input-file 2>&1 \
// RUN:   | FileCheck %s --check-prefix=LIMIT
// LIMIT: error: grains must be from 1 to 64

// The norm needs the hidden size whole. The MLP's width and the vocabulary are padded and grained.
// CHECK: @up : tensor<128x10xf32> {real_shape = array<i64: 70, 10>}
// CHECK: @moment : tensor<128x10xf32>
// CHECK: @down : tensor<10x128xf32>
// CHECK: @table : tensor<320x10xf32>
// CHECK: ls.linear {{.*}} {grains = 1 : i64} {{.*}} -> tensor<1x5x128xf32>
// CHECK: ls.linear {{.*}} {grains = 4 : i64} {{.*}} -> tensor<1x5x10xf32>
// CHECK: %[[STATISTICS:.*]] = ls.head_statistics {{.*}} {grains = 4 : i64, vocabulary = 257 : i64}
// CHECK-SAME: -> tensor<1x5x12xf32>
// CHECK-NEXT: ls.head_log_probs %[[STATISTICS]]
#silu = #ls<expression "v1: a = token 1; b = sigmoid a; c = multiply a b; return c">
#norm = #ls<expression
    "v1: a = token 10; b = weight 10; c = multiply a a; d = sum c; e = divide a d; f = multiply e b; return f">
!x = tensor<1x5x10xf32>
!h = tensor<1x5x70xf32>
ls.global input @ids : tensor<1x5xi32>
ls.global parameter @norm : tensor<10xf32>
ls.global parameter @up : tensor<70x10xf32>
ls.global first_moment @moment : tensor<70x10xf32> {follows = @up}
ls.global parameter @down : tensor<10x70xf32>
ls.global parameter @table : tensor<257x10xf32>
func.func @micro_batch() {
  %ids = ls.load @ids : tensor<1x5xi32>
  %norm = ls.load @norm : tensor<10xf32>
  %up = ls.load @up : tensor<70x10xf32>
  %down = ls.load @down : tensor<10x70xf32>
  %table = ls.load @table : tensor<257x10xf32>
  %0 = ls.embedding %ids, %table : (tensor<1x5xi32>, tensor<257x10xf32>) -> !x
  %1 = ls.rowwise(%0, %norm) #norm : (!x, tensor<10xf32>) -> !x
  %2 = ls.linear %1, %up : (!x, tensor<70x10xf32>) -> !h
  %3 = ls.rowwise(%2) #silu : (!h) -> !h
  %4 = ls.linear %3, %down : (!h, tensor<10x70xf32>) -> !x
  %5:2 = ls.head %4, %table, %ids {vocabulary = 257}
      : (!x, tensor<257x10xf32>, tensor<1x5xi32>) -> (tensor<1x5xf32>, tensor<1x5xf32>)
  return
}

// -----

// exp(0) is not 0, so padding would leak. The width keeps its size and takes the grains that fit.
// CHECK: @w : tensor<64x6xf32>
// CHECK: ls.rowwise
// CHECK-NEXT: ls.linear {{.*}} {grains = 2 : i64}
!x = tensor<1x5x6xf32>
ls.global input @ids : tensor<1x5xi32>
ls.global parameter @w : tensor<6x6xf32>
func.func @micro_batch() {
  %ids = ls.load @ids : tensor<1x5xi32>
  %w = ls.load @w : tensor<6x6xf32>
  %0 = ls.embedding %ids, %w : (tensor<1x5xi32>, tensor<6x6xf32>) -> !x
  %1 = ls.rowwise(%0) "v1: a = token 1; b = exp a; return b" : (!x) -> !x
  %2 = ls.linear %1, %w : (!x, tensor<6x6xf32>) -> !x
  return
}

// -----

// Two KV heads take two of the four grains, which leaves two for each group of query heads.
// CHECK: ls.attention_key_value_grad {{.*}} {grains = 2 : i64, head_size = 4 : i64}
!q = tensor<1x5x32xf32>
!k = tensor<1x5x8xf32>
!n = tensor<1x5x8xf32>
ls.global input @q : !q
ls.global input @k : !k
ls.global input @n : !n
ls.global input @limits : tensor<1x5xi32>
func.func @micro_batch() {
  %q = ls.load @q : !q
  %k = ls.load @k : !k
  %n = ls.load @n : !n
  %limits = ls.load @limits : tensor<1x5xi32>
  %0:2 = ls.attention_key_value_grad %q, %k, %k, %limits, %n, %n, %q {head_size = 4}
      : (!q, !k, !k, tensor<1x5xi32>, !n, !n, !q) -> (!k, !k)
  return
}
