#include <functional>
#include <numeric>

#include "common/check.h"
#include "runtime/io/descriptor.h"
#include "runtime/io/json.h"
#include "runtime/io/safetensors.h"
#include "runtime/io/safetensors_header.h"

namespace lockstep {
namespace {

const char* type_name(ElementType type) {
  if (type == ElementType::kFloat32) {
    return "F32";
  }
  return type == ElementType::kBfloat16 ? "BF16" : "F16";
}

// The header's length and its JSON, padded with spaces so that the tensors are aligned.
std::string frame_header(const SortedJson& header) {
  std::string text = header.dump(-1, ' ', false, SortedJson::error_handler_t::replace);
  text.append((8 - (text.size() % 8)) % 8, ' ');
  const uint64_t length = text.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof(length)) + text;
}

struct FileLayout {
  std::string start;
  std::map<std::string, WeightReader::Tensor> tensors;
  int64_t bytes;
};

FileLayout lay_out(const std::filesystem::path& path, const WeightWriter::Shapes& shapes,
                   ElementType type) {
  SortedJson header;
  // transformers refuses a file that does not name its framework.
  header["__metadata__"]["format"] = "pt";
  std::map<std::string, WeightReader::Tensor> tensors;
  int64_t end = 0;
  for (const auto& [name, shape] : shapes) {
    const int64_t begin = end;
    end += std::accumulate(shape.begin(), shape.end(), element_bytes(type), std::multiplies());
    header[name] = {{"dtype", type_name(type)}, {"shape", shape}, {"data_offsets", {begin, end}}};
    tensors[name] = {.type = type_name(type), .shape = shape, .file = path, .offset = begin};
  }
  const std::string start = frame_header(header);
  for (auto& [name, tensor] : tensors) {
    tensor.offset += std::ssize(start);
  }
  return {start, std::move(tensors), std::ssize(start) + end};
}

}  // namespace

absl::StatusOr<std::unique_ptr<WeightWriter>> WeightWriter::join(
    const std::filesystem::path& temporary, const Shapes& shapes, ElementType type) {
  ASSIGN_OR_RETURN(std::unique_ptr<PendingFile> file, PendingFile::join(temporary));
  return std::unique_ptr<WeightWriter>(
      new WeightWriter(std::move(file), lay_out(temporary, shapes, type).tensors, type));
}

const std::filesystem::path& WeightWriter::temporary() const { return file_->temporary(); }

absl::StatusOr<std::unique_ptr<WeightWriter>> WeightWriter::create(
    const std::filesystem::path& path, const Shapes& shapes, ElementType type) {
  auto [start, tensors, bytes] = lay_out(path, shapes, type);
  ASSIGN_OR_RETURN(std::unique_ptr<PendingFile> file, PendingFile::create(path));
  RETURN_IF_ERROR(file->resize(bytes));
  RETURN_IF_ERROR(file->write_at(0, start.data(), std::ssize(start)));
  return std::unique_ptr<WeightWriter>(new WeightWriter(std::move(file), std::move(tensors), type));
}

WeightWriter::WeightWriter(std::unique_ptr<PendingFile> file,
                           std::map<std::string, WeightReader::Tensor> tensors, ElementType type)
    : file_(std::move(file)), tensors_(std::move(tensors)), type_(type) {}

WeightWriter::~WeightWriter() = default;

absl::Status WeightWriter::write(const std::string& name, const Block& block, const float* source,
                                 int64_t stride) const {
  const auto found = tensors_.find(name);
  LOCKSTEP_CHECK(found != tensors_.end());
  const WeightReader::Tensor& tensor = found->second;
  const int64_t size = element_bytes(type_);
  std::vector<std::byte> bytes;
  return for_each_run(tensor, block, stride, [&](const ElementRun& run) {
    bytes.resize(size * run.count);
    narrow(source + run.in_buffer, run.count, type_, bytes.data());
    return file_->write_at(tensor.offset + (size * run.in_tensor), bytes.data(), std::ssize(bytes));
  });
}

absl::Status WeightWriter::commit() { return file_->commit(); }

}  // namespace lockstep
