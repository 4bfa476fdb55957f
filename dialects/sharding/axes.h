// Shardings as plain values, and the algebra of mesh axes.
#pragma once

#include <optional>

#include "llvm/ADT/Hashing.h"
#include "llvm/ADT/SmallVector.h"
#include "mlir/IR/BuiltinAttributes.h"

namespace lockstep::dist {

// A mesh axis or a part of one. A rank with coordinate c on the whole axis has coordinate
// c / stride % size on this part.
struct Axis {
  mlir::StringAttr name;
  int64_t size = 1;
  int64_t stride = 1;

  int64_t extent() const { return size * stride; }
  bool operator==(const Axis&) const = default;
};

// Slowest first. Neighbours that together form one part are kept merged, so that equal splits
// compare equal.
using AxisList = llvm::SmallVector<Axis, 1>;

struct DimensionSharding {
  AxisList axes;
  bool is_open = false;    // Propagation may still split it.
  mlir::StringAttr cause;  // The annotation that the split goes back to, if any.

  bool operator==(const DimensionSharding&) const = default;
};

struct Sharding {
  llvm::SmallVector<DimensionSharding, 3> dimensions;
  AxisList unreduced;

  static Sharding replicated(size_t rank) { return {decltype(dimensions)(rank), {}}; }
  static Sharding open(size_t rank) { return {decltype(dimensions)(rank, {{}, true, {}}), {}}; }

  // Whether both put the same data on each rank, whatever their causes.
  bool same_layout(const Sharding& other) const;
  bool operator==(const Sharding&) const = default;
};

llvm::hash_code hash_value(const AxisList& axes);
llvm::hash_code hash_value(const Sharding& sharding);

int64_t shard_count(const AxisList& axes);

AxisList concatenate(AxisList major, const AxisList& minor);

struct AxisSplit {
  AxisList major;
  AxisList minor;
};

// `major` is the longest start of `axes` whose shard count divides `size`.
AxisSplit split_axes(const AxisList& axes, int64_t size);

// `minor` starts at the first of `axes` that has this name.
AxisSplit split_before(const AxisList& axes, llvm::StringRef name);

// Those of `axes` that have this name.
AxisList only(const AxisList& axes, llvm::StringRef name);

AxisList common_prefix(const AxisList& first, const AxisList& second);

// What follows `prefix` in `axes`, or nothing if they do not start that way.
std::optional<AxisList> strip_prefix(const AxisList& axes, const AxisList& prefix);

// Whether a rank's coordinates on one list say something about those on the other.
bool overlap(const AxisList& first, const AxisList& second);

// Whether each of `inner` is a part of one of `outer`.
bool contains(const AxisList& outer, const AxisList& inner);

// `axes` without those of `removed` that are parts of them.
AxisList subtract(AxisList axes, const AxisList& removed);

}  // namespace lockstep::dist
