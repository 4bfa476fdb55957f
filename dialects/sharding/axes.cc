#include "dialects/sharding/axes.h"

#include <numeric>

#include "llvm/ADT/SmallVectorExtras.h"

namespace lockstep::dist {
namespace {

void append(AxisList& axes, const Axis& axis) {
  if (axis.size == 1) {
    return;
  }
  if (!axes.empty() && axes.back().name == axis.name && axes.back().stride == axis.extent()) {
    axes.back() = {axis.name, axes.back().size * axis.size, axis.stride};
    return;
  }
  axes.push_back(axis);
}

bool is_part_of(const Axis& part, const Axis& whole) {
  return part.name == whole.name && part.stride % whole.stride == 0 &&
         whole.extent() % part.extent() == 0;
}

}  // namespace

bool Sharding::same_layout(const Sharding& other) const {
  return unreduced == other.unreduced &&
         std::ranges::equal(dimensions, other.dimensions, {}, &DimensionSharding::axes,
                            &DimensionSharding::axes);
}

llvm::hash_code hash_value(const AxisList& axes) {
  llvm::hash_code hash = 0;
  for (const Axis& axis : axes) {
    hash = llvm::hash_combine(hash, axis.name, axis.size, axis.stride);
  }
  return hash;
}

llvm::hash_code hash_value(const Sharding& sharding) {
  llvm::hash_code hash = hash_value(sharding.unreduced);
  for (const DimensionSharding& dimension : sharding.dimensions) {
    hash = llvm::hash_combine(hash, hash_value(dimension.axes), dimension.is_open, dimension.cause);
  }
  return hash;
}

int64_t shard_count(const AxisList& axes) {
  int64_t count = 1;
  for (const Axis& axis : axes) {
    count *= axis.size;
  }
  return count;
}

AxisList concatenate(AxisList major, const AxisList& minor) {
  for (const Axis& axis : minor) {
    append(major, axis);
  }
  return major;
}

AxisSplit split_axes(const AxisList& axes, int64_t size) {
  AxisSplit split;
  for (const Axis& axis : axes) {
    const int64_t taken = split.minor.empty() ? std::gcd(axis.size, size) : 1;
    size /= taken;
    append(split.major, {axis.name, taken, axis.extent() / taken});
    append(split.minor, {axis.name, axis.size / taken, axis.stride});
  }
  return split;
}

AxisSplit split_before(const AxisList& axes, llvm::StringRef name) {
  const auto* found = llvm::find_if(axes, [&](const Axis& axis) { return axis.name == name; });
  return {{axes.begin(), found}, {found, axes.end()}};
}

AxisList only(const AxisList& axes, llvm::StringRef name) {
  return llvm::filter_to_vector<1>(axes, [&](const Axis& axis) { return axis.name == name; });
}

AxisList common_prefix(const AxisList& first, const AxisList& second) {
  AxisList prefix;
  for (const auto& [one, other] : llvm::zip(first, second)) {
    if (one.name != other.name || one.extent() != other.extent()) {
      break;
    }
    const int64_t shared = std::gcd(one.size, other.size);
    append(prefix, {one.name, shared, one.extent() / shared});
    if (one != other) {
      break;
    }
  }
  return prefix;
}

std::optional<AxisList> strip_prefix(const AxisList& axes, const AxisList& prefix) {
  AxisSplit split = split_axes(axes, shard_count(prefix));
  if (split.major != prefix) {
    return std::nullopt;
  }
  return std::move(split.minor);
}

bool overlap(const AxisList& first, const AxisList& second) {
  return llvm::any_of(first, [&](const Axis& one) {
    return llvm::any_of(second, [&](const Axis& other) {
      return one.name == other.name && one.stride % other.extent() != 0 &&
             other.stride % one.extent() != 0;
    });
  });
}

bool contains(const AxisList& outer, const AxisList& inner) {
  return llvm::all_of(inner, [&](const Axis& part) {
    return llvm::any_of(outer, [&](const Axis& whole) { return is_part_of(part, whole); });
  });
}

AxisList subtract(AxisList axes, const AxisList& removed) {
  for (const Axis& part : removed) {
    AxisList rest;
    for (const Axis& axis : axes) {
      if (!is_part_of(part, axis)) {
        append(rest, axis);
        continue;
      }
      append(rest, {axis.name, axis.extent() / part.extent(), part.extent()});
      append(rest, {axis.name, part.stride / axis.stride, axis.stride});
    }
    axes = std::move(rest);
  }
  return axes;
}

}  // namespace lockstep::dist
