// A model's parameters as files have them, where the parts of a fused weight are one tensor.
#pragma once

#include "runtime/engine/shard.h"

namespace lockstep {

class StoredTensors {
 public:
  explicit StoredTensors(const Program& program)
      : StoredTensors(program, program.model_weights()) {}
  StoredTensors(const Program& program, const WeightList& weights);

  const WeightWriter::Shapes& shapes() const { return shapes_; }

  // For files that have `tensor` under another name, or lack it. It is a key of shapes().
  void rename(const std::string& tensor, const std::string& name);
  void leave_out(const std::string& tensor);
  void add_prefix(const std::string& prefix);
  bool has(const std::string& parameter) const { return places_.contains(parameter); }

  // `parameter` is a name in Program::weights.
  absl::Status read(const WeightReader& reader, const std::string& parameter,
                    const ShardPiece& piece) const;
  absl::Status write(const WeightWriter& writer, const std::string& parameter,
                     const ShardPiece& piece) const;

 private:
  struct Place {
    std::string tensor;
    int64_t first_row = 0;
    int64_t first_column = 0;  // A vector is one row.
    bool is_transposed = false;

    // From a block of the parameter to one of the file's tensor.
    Block of(Block block) const;
  };

  WeightWriter::Shapes shapes_;
  std::map<std::string, Place> places_;
};

}  // namespace lockstep
