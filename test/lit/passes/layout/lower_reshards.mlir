// RUN: lockstep-opt %s --dist-lower-reshards --mlir-print-local-scope | FileCheck %s

!t = tensor<8x8xf32>

// CHECK-LABEL: @move_an_axis
// CHECK-NEXT: dist.all_to_all %arg0 over <{tensor:4}> from 1 to 0
// CHECK-SAME: [#dist.sharding<[{data:2, tensor:4}, {}]>]
// CHECK-NEXT: return
func.func @move_an_axis(%x: !t) -> !t {
  %0 = dist.reshard %x from <[{data:2}, {tensor:4}]> to <[{data:2, tensor:4}, {}]> : !t -> !t
  return %0 : !t
}

// CHECK-LABEL: @within_a_group
// CHECK-NEXT: dist.all_gather %arg0 over <{tensor:2}> along 1
// CHECK-NEXT: return
func.func @within_a_group(%x: !t) -> !t {
  %0 = dist.reshard %x from <[{}, {tensor:8}]> to <[{}, {tensor:4 by 2}]> : !t -> !t
  return %0 : !t
}

// CHECK-LABEL: @reduce_a_part
// CHECK-NEXT: dist.reduce_scatter %arg0 over <{tensor:2}> along 1 {{.*}} unreduced {data:2}
// CHECK-NEXT: return
func.func @reduce_a_part(%x: !t) -> !t {
  %0 = dist.reshard %x from <[{}, {tensor:4 by 2}] unreduced {data:2, tensor:2}>
                       to <[{}, {tensor:8}] unreduced {data:2}> : !t -> !t
  return %0 : !t
}

// The tensor is made small before it travels.
// CHECK-LABEL: @slice_first
// CHECK-NEXT: dist.slice %arg0 over <{data:2}> along 0
// CHECK-NEXT: dist.all_reduce %{{.*}} over <{tensor:2}>
// CHECK-NEXT: return
func.func @slice_first(%x: !t) -> !t {
  %0 = dist.reshard %x from <[{}, {}] unreduced {tensor:2}> to <[{data:2}, {}]> : !t -> !t
  return %0 : !t
}

// CHECK-LABEL: @only_the_cause_differs
// CHECK-NEXT: return %arg0
func.func @only_the_cause_differs(%x: !t) -> !t {
  %0 = dist.reshard %x from <[{data:2} from "a", {}]> to <[{data:2} from "b", {}]> : !t -> !t
  return %0 : !t
}
