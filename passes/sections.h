// Which section each op of a function is in. `ls.section` describes them.
#pragma once

#include "passes/passes.h"

namespace lockstep {

struct Section {
  int64_t chunk = 0;
  std::optional<int64_t> recomputed;
  bool is_backward = false;

  bool operator==(const Section&) const = default;
};

using Sections = llvm::DenseMap<mlir::Operation*, Section>;

inline Sections find_sections(mlir::Block& block) {
  Sections sections;
  Section current;
  for (mlir::Operation& op : block) {
    if (auto section = mlir::dyn_cast<ls::SectionOp>(op)) {
      current = {static_cast<int64_t>(section.getChunk()), section.getRecomputed(),
                 section.getBackward()};
    }
    sections[&op] = current;
  }
  return sections;
}

inline void begin_section(mlir::ImplicitLocOpBuilder& builder, const Section& section) {
  ls::SectionOp::create(
      builder, section.chunk,
      section.recomputed ? builder.getI64IntegerAttr(*section.recomputed) : nullptr,
      section.is_backward);
}

}  // namespace lockstep
