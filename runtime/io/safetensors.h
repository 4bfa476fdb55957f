// Reads and writes safetensors block by block, so that no rank ever holds more than its shard.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "common/element_type.h"
#include "common/status.h"

namespace lockstep {

class PendingFile;

// A rectangle of a tensor seen as a matrix: the last dimension gives the columns, and all others
// together the rows. A vector is one row.
struct Block {
  int64_t first_row = 0;
  int64_t rows = 0;
  int64_t first_column = 0;
  int64_t columns = 0;
};

// The weights of a model folder: model.safetensors or the shards that its index lists, and failing
// those, the same for pytorch_model.bin.
class WeightReader {
 public:
  struct Tensor {
    std::string type;  // As safetensors spells it, such as "BF16".
    std::vector<int64_t> shape;
    std::filesystem::path file;
    int64_t offset = 0;  // Of the first element, from the start of the file.
  };

  // Checks every header against its file's size, so that a truncated file is refused here.
  static absl::StatusOr<WeightReader> open(const std::filesystem::path& folder);
  // One file of any name, which is PyTorch's if that ends in .bin.
  static absl::StatusOr<WeightReader> open_file(const std::filesystem::path& file);

  const std::map<std::string, Tensor>& tensors() const { return tensors_; }

  // A model that was saved without its head lacks the first part of each name. If that is how the
  // files have `name`, this puts the part back on all of them.
  void restore_prefix_of(const std::string& name);

  // Reads a block of an F32, F16 or BF16 tensor as float32. Rows of `destination` lie `stride`
  // elements apart. Any thread may call it. It maps no file, so that resident memory stays low.
  absl::Status read(const std::string& name, const Block& block, float* destination,
                    int64_t stride) const;

 private:
  std::map<std::string, Tensor> tensors_;
};

// Writes one safetensors file of floats. Its bytes depend only on the names, shapes and values.
class WeightWriter {
 public:
  using Shapes = std::map<std::string, std::vector<int64_t>>;

  static absl::StatusOr<std::unique_ptr<WeightWriter>> create(
      const std::filesystem::path& path, const Shapes& shapes,
      ElementType type = ElementType::kFloat32);
  // For another process, which adds its blocks to the temporary() of the first one's writer.
  static absl::StatusOr<std::unique_ptr<WeightWriter>> join(const std::filesystem::path& temporary,
                                                            const Shapes& shapes, ElementType type);
  const std::filesystem::path& temporary() const;
  // Removes the unfinished file unless commit() succeeded.
  ~WeightWriter();

  // Rounds to the file's type. Threads may write different blocks at the same time.
  absl::Status write(const std::string& name, const Block& block, const float* source,
                     int64_t stride) const;

  // Makes the file visible under its name, atomically.
  absl::Status commit();

 private:
  WeightWriter(std::unique_ptr<PendingFile> file,
               std::map<std::string, WeightReader::Tensor> tensors, ElementType type);

  std::unique_ptr<PendingFile> file_;
  std::map<std::string, WeightReader::Tensor> tensors_;
  ElementType type_;
};

}  // namespace lockstep
