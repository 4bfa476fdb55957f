#include "test/compiler/patterned_model.h"

#include <zlib.h>

#include "runtime/weights/stored_tensors.h"
#include "test/support/status_matchers.h"

namespace lockstep::testing {

void write_patterned_weights(const Program& program, const std::filesystem::path& folder) {
  constexpr int64_t kPrime = 65521;
  const StoredTensors tensors(program);
  ASSERT_OK_AND_ASSIGN(const auto writer,
                       WeightWriter::create(folder / "model.safetensors", tensors.shapes()));
  for (const auto& [name, shape] : tensors.shapes()) {
    const auto seed = static_cast<int64_t>(
        crc32(0, reinterpret_cast<const Bytef*>(name.data()), name.size()) % kPrime);
    const Block block = {0, shape.size() == 1 ? 1 : shape.front(), 0, shape.back()};
    const float middle = shape.size() == 1 && name.ends_with("weight") ? 1 : 0;
    std::vector<float> values(block.rows * block.columns);
    for (int64_t index = 0; index < std::ssize(values); ++index) {
      const int64_t level =
          (index * index % kPrime * 31 + index * 7919 + seed) % kPrime * (index + seed) % 257;
      values[index] = (static_cast<float>(level) / 256 - 0.5F) / 2 + middle;
    }
    ASSERT_OK(writer->write(name, block, values.data(), block.columns));
  }
  ASSERT_OK(writer->commit());
}

}  // namespace lockstep::testing
