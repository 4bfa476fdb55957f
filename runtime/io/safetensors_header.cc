#include "runtime/io/safetensors_header.h"

#include <algorithm>
#include <limits>
#include <optional>
#include <tuple>
#include <vector>

#include "common/check.h"
#include "runtime/io/descriptor.h"
#include "runtime/io/json.h"
#include "runtime/io/json_syntax.h"

namespace lockstep {
namespace {

// The reference implementation's limit.
constexpr uint64_t kLargestHeader = 100'000'000;
constexpr int64_t kLengthBytes = sizeof(uint64_t);
constexpr const char* kAdvice = "Download or copy the file again.";

struct Entry {
  std::string name;
  WeightReader::Tensor tensor;
  int64_t end = 0;
};

std::optional<int64_t> element_bytes(const SortedJson& type) {
  static const std::map<std::string, int64_t> kBytes = {
      {"BOOL", 1}, {"U8", 1},  {"I8", 1},  {"F8_E4M3", 1}, {"F8_E5M2", 1}, {"F8_E8M0", 1},
      {"U16", 2},  {"I16", 2}, {"F16", 2}, {"BF16", 2},    {"U32", 4},     {"I32", 4},
      {"F32", 4},  {"U64", 8}, {"I64", 8}, {"F64", 8},     {"C64", 8}};
  const auto found = type.is_string() ? kBytes.find(type.get<std::string>()) : kBytes.end();
  return found == kBytes.end() ? std::nullopt : std::optional(found->second);
}

// A list of sizes, each small enough that adding a header's length cannot overflow.
std::optional<std::vector<int64_t>> as_sizes(const SortedJson& list) {
  constexpr uint64_t kLargest = std::numeric_limits<int64_t>::max() / 2;
  const auto is_size = [](const SortedJson& value) {
    return value.is_number_unsigned() && value.get<uint64_t>() <= kLargest;
  };
  if (!list.is_array() || !std::all_of(list.begin(), list.end(), is_size)) {
    return std::nullopt;
  }
  return list.get<std::vector<int64_t>>();
}

absl::StatusOr<Entry> parse_entry(const std::string& name, const SortedJson& fields,
                                  const std::filesystem::path& path, int64_t data_start) {
  const auto damaged = [&](const std::string& key, const std::string& problem) {
    return refusal(path.string(), ": tensor ", excerpt(name), " has ", key, " ",
                   excerpt(member(fields, key)), ", ", problem, ".\n  ", kAdvice);
  };
  const std::optional<int64_t> width = element_bytes(member(fields, "dtype"));
  if (!width) {
    return damaged("dtype", "which is not a known type");
  }
  const auto shape = as_sizes(member(fields, "shape"));
  const auto bytes = shape ? tensor_bytes(*shape, *width) : std::nullopt;
  if (!bytes) {
    return damaged("shape", "which no tensor can have");
  }
  const auto range = as_sizes(member(fields, "data_offsets"));
  if (!range || range->size() != 2 || range->back() - range->front() != *bytes) {
    return damaged("data_offsets", absl::StrCat("but its shape and type need ", *bytes, " bytes"));
  }
  return Entry{.name = name,
               .tensor = {.type = member(fields, "dtype").get<std::string>(),
                          .shape = *shape,
                          .file = path,
                          .offset = data_start + range->front()},
               .end = data_start + range->back()};
}

absl::StatusOr<std::string> read_header_text(const InputFile& file, const std::string& name) {
  RETURN_IF_ERROR(read_start_of_weights(file, name).status());
  uint64_t length = 0;
  if (file.size() >= kLengthBytes) {
    RETURN_IF_ERROR(file.read_at(0, &length, kLengthBytes));
  }
  if (length > kLargestHeader) {
    return refusal(name, ": is not a safetensors file: it claims a header of ", length,
                   " bytes.\n  ", kAdvice);
  }
  const int64_t needed = kLengthBytes + static_cast<int64_t>(length);
  if (needed > file.size()) {
    return refusal(name, ": is cut short: it has ", file.size(), " bytes, but its header alone ",
                   "needs ", needed, ".\n  ", kAdvice);
  }
  std::string text(length, '\0');
  RETURN_IF_ERROR(file.read_at(kLengthBytes, text.data(), std::ssize(text)));
  return text;
}

absl::Status check_coverage(std::vector<Entry>& entries, int64_t data_start, int64_t file_size,
                            const std::string& name) {
  std::ranges::sort(entries, {},
                    [](const Entry& entry) { return std::tuple(entry.tensor.offset, entry.end); });
  int64_t end = data_start;
  for (const Entry& entry : entries) {
    if (entry.tensor.offset != end) {
      return refusal(name, ": tensor ", excerpt(entry.name), " starts at byte ",
                     entry.tensor.offset, ", but what comes before it ends at ", end, ".\n  ",
                     kAdvice);
    }
    end = entry.end;
  }
  if (end != file_size) {
    return refusal(name, end > file_size ? ": is cut short" : ": is too long", ": it has ",
                   file_size, " bytes, but its header describes ", end, ".\n  ", kAdvice);
  }
  return absl::OkStatus();
}

// This looks at the name alone, because the files of a hub snapshot are links out of its folder.
bool stays_inside(const std::string& name) {
  const std::filesystem::path path = name;
  return path.is_relative() && path.has_filename() && name.find('\0') == std::string::npos &&
         std::none_of(path.begin(), path.end(), [](const auto& part) { return part == ".."; });
}

}  // namespace

absl::StatusOr<std::string> read_start_of_weights(const InputFile& file, const std::string& name) {
  std::string start(std::min<int64_t>(file.size(), 32), '\0');
  RETURN_IF_ERROR(file.read_at(0, start.data(), std::ssize(start)));
  if (start.starts_with("version https://git-lfs")) {
    return refusal(name, ": is a Git LFS pointer of ", file.size(),
                   " bytes, not the weights.\n  Run `git lfs pull` in its folder.");
  }
  return start;
}

std::optional<int64_t> tensor_bytes(const std::vector<int64_t>& shape, int64_t element_bytes) {
  int64_t bytes = element_bytes;
  for (const int64_t size : shape) {
    if (__builtin_mul_overflow(bytes, std::max<int64_t>(size, 1), &bytes)) {
      return std::nullopt;
    }
  }
  return std::ranges::count(shape, 0) > 0 ? 0 : bytes;
}

absl::StatusOr<std::map<std::string, WeightReader::Tensor>> read_safetensors_header(
    const std::filesystem::path& path) {
  const std::string name = path.string();
  ASSIGN_OR_RETURN(const InputFile file, InputFile::open(path));
  ASSIGN_OR_RETURN(const std::string text, read_header_text(file, name));
  if (!text.starts_with('{') || !check_json_syntax({text}, name, kAdvice).ok() ||
      !json_key_lines({text}, name).ok()) {
    return refusal(name, ": is damaged: its header is not a JSON object that names each tensor ",
                   "once.\n  ", kAdvice);
  }
  const SortedJson header = SortedJson::parse(text, nullptr, /*allow_exceptions=*/false);
  const int64_t data_start = kLengthBytes + std::ssize(text);
  std::vector<Entry> entries;
  for (const auto& [key, fields] : header.items()) {
    if (key != "__metadata__") {
      ASSIGN_OR_RETURN(Entry entry, parse_entry(key, fields, path, data_start));
      entries.push_back(std::move(entry));
    } else if (!fields.is_object() && !fields.is_null()) {
      return refusal(name, ": __metadata__ is ", excerpt(fields), ", not an object.\n  ", kAdvice);
    }
  }
  RETURN_IF_ERROR(check_coverage(entries, data_start, file.size(), name));
  std::map<std::string, WeightReader::Tensor> tensors;
  for (Entry& entry : entries) {
    tensors.emplace(entry.name, std::move(entry.tensor));
  }
  return tensors;
}

absl::StatusOr<std::map<std::string, std::string>> read_safetensors_index(
    const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const SortedJson index, read_sorted_json(path));
  const SortedJson& map = member(index, "weight_map");
  if (!map.is_object() || map.empty()) {
    return refusal(path.string(), ": weight_map is ", excerpt(map),
                   ", but must give the file of each tensor.\n  ", kAdvice);
  }
  std::map<std::string, std::string> shards;
  for (const auto& [tensor, shard] : map.items()) {
    if (!shard.is_string() || !stays_inside(shard.get<std::string>())) {
      return refusal(path.string(), ": weight_map puts ", excerpt(tensor), " in ", excerpt(shard),
                     ", which is not a file inside the model's folder.\n  Name each shard by ",
                     "its file name, such as \"model-00001-of-00002.safetensors\".");
    }
    shards.emplace(tensor, shard.get<std::string>());
  }
  return shards;
}

absl::Status for_each_run(const WeightReader::Tensor& tensor, const Block& block, int64_t stride,
                          const std::function<absl::Status(const ElementRun&)>& visit) {
  const int64_t columns = tensor.shape.empty() ? 1 : tensor.shape.back();
  int64_t rows = 1;
  for (size_t axis = 0; axis + 1 < tensor.shape.size(); ++axis) {
    rows *= tensor.shape[axis];
  }
  LOCKSTEP_CHECK(block.first_row >= 0 && block.rows >= 0 && block.rows <= rows - block.first_row);
  LOCKSTEP_CHECK(block.first_column >= 0 && block.columns >= 0 &&
                 block.columns <= columns - block.first_column);
  const int64_t first = (block.first_row * columns) + block.first_column;
  if (block.columns == columns && stride == columns) {
    return visit({.in_tensor = first, .count = block.rows * columns});
  }
  for (int64_t row = 0; row < block.rows; ++row) {
    RETURN_IF_ERROR(visit(
        {.in_tensor = first + (row * columns), .in_buffer = row * stride, .count = block.columns}));
  }
  return absl::OkStatus();
}

}  // namespace lockstep
