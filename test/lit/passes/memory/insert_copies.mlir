// RUN: lockstep-opt %s --ls-insert-copies | FileCheck %s

!t = tensor<4xi64>
ls.global sum @a : !t
ls.global output @b : !t

// CHECK-LABEL: @reduced_then_cleared
// CHECK-NOT: ls.copy
func.func @reduced_then_cleared() {
  %0 = ls.load @a : !t
  %1 = dist.all_reduce %0 over <{data:2}> : !t -> !t
  ls.store %1 to @b : !t
  ls.clear @a
  return
}

// CHECK-LABEL: @global_must_survive
// CHECK: %[[COPY:.*]] = ls.copy
// CHECK-NEXT: dist.all_reduce %[[COPY]]
func.func @global_must_survive() {
  %0 = ls.load @a : !t
  %1 = dist.all_reduce %0 over <{data:2}> : !t -> !t
  ls.store %1 to @b : !t
  return
}

// CHECK-LABEL: @cleared_before_its_last_use
// CHECK: %[[COPY:.*]] = ls.copy
// CHECK-NEXT: ls.clear
// CHECK-NEXT: ls.store %[[COPY]]
func.func @cleared_before_its_last_use() {
  %0 = ls.load @a : !t
  ls.clear @a
  ls.store %0 to @b : !t
  return
}

// CHECK-LABEL: @operand_is_read_later
// CHECK: %[[COPY:.*]] = ls.copy %[[OLD:.*]] :
// CHECK-NEXT: dist.all_reduce %[[COPY]]
// CHECK-NEXT: ls.store %[[OLD]]
func.func @operand_is_read_later() {
  %0 = ls.load @a : !t
  %1 = dist.all_reduce %0 over <{data:2}> : !t -> !t
  ls.store %0 to @b : !t
  return
}

// CHECK-LABEL: @another_load_is_modified
// CHECK-NEXT: ls.load
// CHECK-NEXT: %[[COPY:.*]] = ls.copy
// CHECK: ls.store %[[COPY]] to @b
func.func @another_load_is_modified() {
  %0 = ls.load @a : !t
  %1 = ls.load @a : !t
  %2 = dist.all_reduce %1 over <{data:2}> : !t -> !t
  ls.store %0 to @b : !t
  ls.store %2 to @a : !t
  return
}
