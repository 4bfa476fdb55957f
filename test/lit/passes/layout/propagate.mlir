// RUN: lockstep-opt %s --dist-propagate --split-input-file --verify-diagnostics \
// RUN:   --mlir-print-local-scope | FileCheck %s

// One annotation, on the second layer, travels back to the first and to its gradient.
// CHECK: @up : {{.*}} #dist.sharding<[{tensor:2} from "rows", {}]>
// CHECK: @gradient : {{.*}} #dist.sharding<[{tensor:2} from "rows", {}] unreduced {data:2}>
// CHECK: @faults : {{.*}} #dist.sharding<[{}] unreduced {data:2, tensor:2}>
// CHECK: ls.rowwise{{.*}} [#dist.sharding<[{data:2}, {}, {tensor:2} from "rows"]>]
// CHECK: ls.linear {{.*}} [#dist.sharding<[{data:2}, {}, {}]>]
#silu = #ls<expression "v1: a = token 1; b = sigmoid a; c = multiply a b; return c">
!x = tensor<2x4x6xf32>
!h = tensor<2x4x8xf32>
module attributes {dist.mesh = #dist.axes<{data:2, tensor:2}>} {
  ls.global input @x : !x {dist.sharding = #dist.sharding<[{data:2}, {}, {}]>}
  ls.global parameter @up : tensor<8x6xf32>
  ls.global parameter @down : tensor<6x8xf32>
      {dist.sharding = #dist.sharding<[{}, {tensor:2} from "rows"]>}
  ls.global gradient @gradient : tensor<8x6xi64> {follows = @up}
  ls.global sum @faults : tensor<1xi64>
  func.func @micro_batch() {
    %x = ls.load @x : !x
    %up = ls.load @up : tensor<8x6xf32>
    %down = ls.load @down : tensor<6x8xf32>
    %0 = ls.linear %x, %up {grains = 1} : (!x, tensor<8x6xf32>) -> !h
    %1 = ls.rowwise(%0) #silu : (!h) -> !h
    %2 = ls.linear %1, %down {grains = 4} : (!h, tensor<6x8xf32>) -> !x
    %3 = ls.load @gradient : tensor<8x6xi64>
    %4 = ls.linear_weight_grad %1, %x, %3 {faults = @faults}
        : (!h, !x, tensor<8x6xi64>) -> tensor<8x6xi64>
    return
  }
}

// -----

// Four ranks on two KV heads: the keys take only the slow half of the axis.
// CHECK: @k : {{.*}} #dist.sharding<[{}, {}, {tensor:2 by 2}]>
// CHECK: ls.attention {{.*}} [#dist.sharding<[{}, {}, {tensor:4}]>, #dist.sharding<[{}, {}, {tensor:4}]>]
!q = tensor<1x5x16xf32>
!k = tensor<1x5x8xf32>
module attributes {dist.mesh = #dist.axes<{tensor:4}>} {
  ls.global parameter @q : !q {dist.sharding = #dist.sharding<[{}, {}, {tensor:4}]>}
  ls.global parameter @k : !k
  ls.global input @limits : tensor<1x5xi32>
  func.func @micro_batch() {
    %q = ls.load @q : !q
    %k = ls.load @k : !k
    %limits = ls.load @limits : tensor<1x5xi32>
    %0:2 = ls.attention %q, %k, %k, %limits {head_size = 4}
        : (!q, !k, !k, tensor<1x5xi32>) -> (!q, tensor<1x5x4xf32>)
    return
  }
}

// -----

// CHECK: @odd : {{.*}} #dist.sharding<[{tensor:2 by 2}]>
module attributes {dist.mesh = #dist.axes<{tensor:4}>} {
  // expected-remark @+1 {{a dimension of 6 does not split 4 ways, so it has 2 shard(s)}}
  ls.global parameter @odd : tensor<6xf32> {dist.sharding = #dist.sharding<[{tensor:4}]>}
}

// -----

module attributes {dist.mesh = #dist.axes<{data:2}>} {
  // expected-error @+1 {{uses #dist.axes<{tensor:2}>, but the mesh is #dist.axes<{data:2}>}}
  ls.global parameter @w : tensor<6xf32> {dist.sharding = #dist.sharding<[{tensor:2}]>}
}

// -----

!x = tensor<1x4x6xf32>
ls.global input @x : !x
ls.global parameter @w : tensor<6x6xf32>
func.func @micro_batch() {
  %x = ls.load @x : !x
  %w = ls.load @w : tensor<6x6xf32>
  // expected-error @+1 {{has no order for its sum yet; run ls-cut-grains first}}
  %0 = ls.linear %x, %w : (!x, tensor<6x6xf32>) -> !x
  return
}

// -----

// A rowwise op splits between its groups: two heads of 4 take half of the axis.
// CHECK: ls.rowwise{{.*}} [#dist.sharding<[{}, {}, {tensor:2 by 2}]>]
!x = tensor<1x5x8xf32>
module attributes {dist.mesh = #dist.axes<{tensor:4}>} {
  ls.global input @x : !x {dist.sharding = #dist.sharding<[{}, {}, {tensor:4}]>}
  func.func @micro_batch() {
    %x = ls.load @x : !x
    %0 = ls.rowwise(%x) "v1: a = token 4; b = sum a; c = divide a b; return c" : (!x) -> !x
    return
  }
}
