// RUN: lockstep-opt %s --dist-localize --split-input-file --verify-diagnostics \
// RUN:   --mlir-print-local-scope | FileCheck %s

// CHECK: @w : tensor<6x4xf32> {dist.sharding = {{.*}}, real_shape = array<i64: 6, 8>}
// CHECK: ls.linear %{{.*}} {grains = 2 : i64}
// CHECK-SAME: (tensor<1x5x4xf32>, tensor<6x4xf32>) -> tensor<1x5x6xf32>
#weight = #dist.sharding<[{}, {tensor:2}]>
ls.global parameter @w : tensor<6x8xf32> {dist.sharding = #weight}
func.func @micro_batch() {
  %x = ls.constant {value = 1.0 : f32, dist.shardings = [#dist.sharding<[{data:2}, {}, {tensor:2}]>]}
      : () -> tensor<2x5x8xf32>
  %w = ls.load @w {dist.shardings = [#weight]} : tensor<6x8xf32>
  %0 = ls.linear %x, %w {grains = 4, dist.grain_axes = #dist.axes<{tensor:2}>,
                         dist.shardings = [#dist.sharding<[{data:2}, {}, {}] unreduced {tensor:2}>]}
      : (tensor<2x5x8xf32>, tensor<6x8xf32>) -> tensor<2x5x6xf32>
  return
}

// -----

// expected-error @+1 {{splits dimension 0, of size 7, into 2 shards}}
ls.global parameter @w : tensor<7xf32> {dist.sharding = #dist.sharding<[{tensor:2}]>}

// -----

// expected-error @+1 {{splits a dimension whose live length differs from row to row}}
ls.global input @ids : tensor<1x8xi32, #ls.live<@tokens>>
    {dist.sharding = #dist.sharding<[{}, {tensor:2}]>}

// -----

func.func @too_early(%x: tensor<4xf32>) {
  // expected-error @+1 {{must become collectives before shapes are local}}
  %0 = dist.reshard %x from <[{data:2}]> to <[{}]> : tensor<4xf32> -> tensor<4xf32>
  return
}
