// RUN: lockstep-opt %s --dist-choose-shardings --mlir-print-local-scope | FileCheck %s
// RUN: lockstep-opt %s --dist-choose-shardings=splits-tokens --mlir-print-local-scope \
// RUN:   | FileCheck %s --check-prefix=TOKENS

// The norms need the model's width whole, so a block fans out by columns and closes by rows.
// CHECK: @scale : {{.*}} #dist.sharding<[{}]>
// CHECK: @up : {{.*}} #dist.sharding<[{tensor:2} from "parallelize auto", {}]>
// CHECK: @down : {{.*}} #dist.sharding<[{}, {tensor:2} from "parallelize auto"]>
// CHECK-NOT: dist.constrain

// Where tokens may be split, the sum is scattered and the norm after it does half the work.
// TOKENS: ls.linear
// TOKENS: %[[SUM:.*]] = ls.linear
// TOKENS-NEXT: dist.constrain %[[SUM]] to {{.*}} {tensor:2} from "parallelize auto", {}]>
#silu = #ls<expression "v1: a = token 1; b = sigmoid a; c = multiply a b; return c">
#norm = #ls<expression
    "v1: a = token 6; b = weight 6; c = multiply a a; d = sum c; e = divide a d; f = multiply e b; return f">
!x = tensor<1x64x6xf32, #ls.live<@tokens>>
!h = tensor<1x64x32xf32, #ls.live<@tokens>>
module attributes {dist.mesh = #dist.axes<{tensor:2}>} {
  ls.global input @tokens : tensor<1xi32>
  ls.global input @x : !x
  ls.global parameter @scale : tensor<6xf32>
  ls.global parameter @up : tensor<32x6xf32>
  ls.global parameter @down : tensor<6x32xf32>
  func.func @micro_batch() {
    %x = ls.load @x : !x
    %scale = ls.load @scale : tensor<6xf32>
    %up = ls.load @up : tensor<32x6xf32>
    %down = ls.load @down : tensor<6x32xf32>
    %0 = ls.rowwise(%x, %scale) #norm : (!x, tensor<6xf32>) -> !x
    %1 = ls.linear %0, %up : (!x, tensor<32x6xf32>) -> !h
    %2 = ls.rowwise(%1) #silu : (!h) -> !h
    %3 = ls.linear %2, %down : (!h, tensor<6x32xf32>) -> !x
    %4 = ls.rowwise(%3, %scale) #norm : (!x, tensor<6xf32>) -> !x
    return
  }
}
