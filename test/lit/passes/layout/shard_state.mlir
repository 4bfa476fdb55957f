// DEFINE: %{run} = lockstep-opt %s --mlir-print-local-scope
// RUN: %{run} --dist-shard-state="level=1 degree=2" | FileCheck %s --check-prefixes=CHECK,ONE
// RUN: %{run} --dist-shard-state="level=2 degree=2" | FileCheck %s --check-prefixes=CHECK,TWO
// RUN: %{run} --dist-shard-state="level=3 degree=2" | FileCheck %s --check-prefixes=CHECK,THREE
// RUN: not %{run} --dist-shard-state=degree=3 2>&1 | FileCheck %s --check-prefix=BAD
// BAD: the degree must be at least 2, and divide the mesh's data axis

!x = tensor<4x4x8xf32>
!w = tensor<8x8xf32>
module attributes {dist.mesh = #dist.axes<{data:4}>} {
  // ONE: parameter @w : tensor<8x8xf32>{{$}}
  // TWO: parameter @w : tensor<8x8xf32>{{$}}
  // THREE: parameter @w {{.*}} #dist.sharding<[{data:2} from "sharding", {}]>
  // ONE: gradient @gradient {{.*}} #dist.sharding<[{}, {}] unreduced {data:4}>
  // TWO: gradient @gradient {{.*}}<[{data:2} from "sharding", {}] unreduced {data:2 by 2}>
  // CHECK: first_moment @moment {{.*}} #dist.sharding<[{data:2} from "sharding", {}]>
  ls.global parameter @w : !w
  ls.global gradient @gradient : !w {dist.sharding = #dist.sharding<[{}, {}] unreduced {data:4}>}
  ls.global first_moment @moment : !w

  // CHECK-LABEL: @micro_batch
  // ONE-NOT: dist.constrain
  // THREE-COUNT-2: dist.constrain %{{.*}} to <[{}, {}]>
  // TWO: %[[ZEROS:.*]] = ls.zeros
  // TWO-NEXT: ls.linear_weight_grad %{{.*}}, %{{.*}}, %[[ZEROS]]
  // TWO-NEXT: %[[SHARD:.*]] = dist.constrain
  // TWO-NEXT: ls.add_to %[[SHARD]] into @gradient
  func.func @micro_batch() {
    %x = ls.rowwise() "v1: a = number 1; return a" : () -> !x
    %w = ls.load @w : !w
    %0 = ls.linear %x, %w : (!x, !w) -> !x
    %1 = ls.linear %0, %w : (!x, !w) -> !x
    %2 = ls.load @gradient : !w
    %3 = ls.linear_weight_grad %1, %x, %2 : (!x, !x, !w) -> !w
    ls.store %3 to @gradient : !w
    return
  }

  // CHECK-LABEL: @update
  // CHECK: %[[SHARD:.*]] = dist.constrain %{{.*}} to <[{data:2} from "sharding", {}]>
  // CHECK-NEXT: ls.store %[[SHARD]] to @moment
  func.func @update() {
    %0 = ls.load @gradient : !w
    ls.store %0 to @moment : !w
    return
  }
}
