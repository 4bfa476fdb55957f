// RUN: lockstep-opt %s --dist-localize --split-input-file --verify-diagnostics \
// RUN:   --mlir-print-local-scope | FileCheck %s

// CHECK: @w : tensor<6x4xf32> {dist.sharding = {{.*}}, real_shape = array<i64: 6, 8>}
// CHECK: ls.linear %{{.*}} {grains = 2 : i64}
// CHECK-SAME: (tensor<1x5x4xf32>, tensor<6x4xf32>) -> tensor<1x5x6xf32>
#weight = #dist.sharding<[{}, {tensor:2}]>
ls.global parameter @w : tensor<6x8xf32> {dist.sharding = #weight}
func.func @micro_batch() {
  %x = ls.rowwise() "v1: a = number 1; return a"
      {dist.shardings = [#dist.sharding<[{data:2}, {}, {tensor:2}]>]}
      : () -> tensor<2x5x8xf32>
  %w = ls.load @w {dist.shardings = [#weight]} : tensor<6x8xf32>
  %0 = ls.linear %x, %w {grains = 4, dist.grain_axes = #dist.axes<{tensor:2}>,
                         dist.shardings = [#dist.sharding<[{data:2}, {}, {}] unreduced {tensor:2}>]}
      : (tensor<2x5x8xf32>, tensor<6x8xf32>) -> tensor<2x5x6xf32>
  return
}

// -----

// Shards that do not come out even are rounded up, and ranks share each row's live tokens.
// CHECK: @odd : tensor<4xf32> {{.*}} padded_shape = array<i64: 7>
// CHECK: ls.rowwise{{.*}} -> tensor<1x3xf32, #ls.live<@tokens tokens #dist.axes<{tensor:2}>>>
ls.global parameter @odd : tensor<7xf32> {dist.sharding = #dist.sharding<[{tensor:2}]>}
ls.global input @tokens : tensor<1xi32>
func.func @by_token() {
  %0 = ls.rowwise() "v1: a = number 1; return a"
      {dist.shardings = [#dist.sharding<[{}, {tensor:2}]>]}
      : () -> tensor<1x5xf32, #ls.live<@tokens>>
  return
}

// -----

ls.global input @tokens : tensor<2xi32> {dist.sharding = #dist.sharding<[{data:2}]>}
func.func @rows_of_another_rank() {
  // expected-error @+1 {{has rows whose counts in @tokens the rank lacks}}
  %0 = ls.rowwise() "v1: a = number 1; return a" : () -> tensor<2x5xf32, #ls.live<@tokens>>
  return
}

// -----

func.func @too_early(%x: tensor<4xf32>) {
  // expected-error @+1 {{must become collectives before shapes are local}}
  %0 = dist.reshard %x from <[{data:2}]> to <[{}]> : tensor<4xf32> -> tensor<4xf32>
  return
}
