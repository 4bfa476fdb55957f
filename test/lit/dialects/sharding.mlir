// RUN: lockstep-opt %s --split-input-file --verify-diagnostics --mlir-print-local-scope \
// RUN:   | FileCheck %s

// CHECK-LABEL: @round_trip
func.func @round_trip(%x: tensor<4x8xf32>) {
  // CHECK: dist.constrain %{{.*}} to <[?, {tensor:4 by 2, data:2} from "a \22plan\22"]>
  %0 = dist.constrain %x to <[?, {tensor:4 by 2, data:2} from "a \"plan\""]> : tensor<4x8xf32>
  // CHECK: dist.reshard %{{.*}} from <[{}, {}] unreduced {tensor:8}> to <[{data:2}, {}]>
  %1 = dist.reshard %0 from <[{}, {}] unreduced {tensor:8}> to <[{data:2}, {}]> : tensor<4x8xf32> -> tensor<4x8xf32>
  // Neighbouring parts of an axis have one spelling.
  // CHECK: dist.all_reduce %{{.*}} over <{tensor:8}>
  %2 = dist.all_reduce %1 over <{tensor:4 by 2, tensor:2}> : tensor<4x8xf32> -> tensor<4x8xf32>
  // CHECK: dist.all_gather %{{.*}} over <{tensor:2}> along 1 : tensor<4x8xf32> -> tensor<4x16xf32>
  %3 = dist.all_gather %2 over <{tensor:2}> along 1 : tensor<4x8xf32> -> tensor<4x16xf32>
  return
}

// -----

func.func @axis_twice(%x: tensor<4x8xf32>) {
  // expected-error @+1 {{axis "tensor" is used twice in one sharding}}
  %0 = dist.constrain %x to <[{tensor:4}, {tensor:2 by 2}]> : tensor<4x8xf32>
  return
}

// -----

func.func @axis_of_one(%x: tensor<4xf32>) {
  // expected-error @+1 {{an axis needs at least 2 ranks}}
  %0 = dist.all_reduce %x over <{tensor:1}> : tensor<4xf32> -> tensor<4xf32>
  return
}

// -----

func.func @wrong_rank(%x: tensor<4x8xf32>) {
  // expected-error @+1 {{has a sharding of 1 dimensions for a tensor of 2}}
  %0 = dist.constrain %x to <[{}]> : tensor<4x8xf32>
  return
}

// -----

func.func @wrong_recorded_rank(%x: tensor<4xf32>) {
  // expected-error @+1 {{a sharding of the right rank for each result}}
  %0 = ls.convert %x {dist.shardings = [#dist.sharding<[{}, {}]>]} : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @unreduce(%x: tensor<4xf32>) {
  // expected-error @+1 {{cannot turn a whole tensor into a partial sum}}
  %0 = dist.reshard %x from <[{}]> to <[{}] unreduced {data:2}> : tensor<4xf32> -> tensor<4xf32>
  return
}

// -----

func.func @no_such_dimension(%x: tensor<4xf32>) {
  // expected-error @+1 {{names dimension 1 of a tensor that has 1}}
  %0 = dist.slice %x over <{data:2}> along 1 : tensor<4xf32> -> tensor<2xf32>
  return
}
