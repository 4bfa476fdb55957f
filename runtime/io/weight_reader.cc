#include <algorithm>
#include <utility>

#include "common/check.h"
#include "runtime/io/descriptor.h"
#include "runtime/io/file.h"
#include "runtime/io/json.h"
#include "runtime/io/safetensors.h"
#include "runtime/io/safetensors_header.h"
#include "runtime/io/weight_files.h"

namespace lockstep {
namespace {

using Tensors = std::map<std::string, WeightReader::Tensor>;

absl::Status read_widened(const InputFile& file, int64_t offset, int64_t count, ElementType type,
                          float* destination) {
  constexpr int64_t kChunk = 1 << 16;
  std::vector<uint16_t> buffer;
  for (int64_t done = 0; done < count; done += kChunk) {
    buffer.resize(std::min(kChunk, count - done));
    RETURN_IF_ERROR(file.read_at(offset + (2 * done), buffer.data(), 2 * std::ssize(buffer)));
    widen(type, reinterpret_cast<std::byte*>(buffer.data()), std::ssize(buffer),
          destination + done);
  }
  return absl::OkStatus();
}

absl::StatusOr<Tensors> read_shards(const std::filesystem::path& folder,
                                    const WeightFormat& format) {
  const std::filesystem::path index = folder / format.index_file;
  ASSIGN_OR_RETURN(const auto shard_of, read_safetensors_index(index));
  std::map<std::string, Tensors> shards;
  Tensors tensors;
  for (const auto& [name, shard] : shard_of) {
    if (!shards.contains(shard)) {
      if (!is_file(folder / shard)) {
        return refusal(index.string(), ": lists the shard ", excerpt(shard),
                       ", which is missing.\n  Download or copy it into ", folder.string(), ".");
      }
      ASSIGN_OR_RETURN(shards[shard], format.read_header(folder / shard));
    }
    const auto found = shards[shard].find(name);
    if (found == shards[shard].end()) {
      return refusal(index.string(), ": puts tensor ", excerpt(name), " in ", excerpt(shard),
                     ", which does not hold it.\n  Take the index and all shards from the same ",
                     "copy of the model.");
    }
    tensors.insert(*found);
  }
  return tensors;
}

absl::Status explain_missing_weights(const std::filesystem::path& folder) {
  std::error_code error;
  std::map<std::string, std::string> example_by_extension;
  for (std::filesystem::directory_iterator entry(folder, error);
       !error && entry != std::filesystem::directory_iterator(); entry.increment(error)) {
    if (entry->path().filename() != "training_args.bin") {
      example_by_extension[entry->path().extension()] = entry->path().filename();
    }
  }
  if (error) {
    return refusal(folder.string(), ": cannot be read as a model folder: ", error.message(),
                   ".\n  Give the folder that holds config.json and ", kWeightsFile, ".");
  }
  for (const WeightFormat& format : kWeightFormats) {
    const std::string extension = std::filesystem::path(format.whole_file).extension();
    if (example_by_extension.contains(extension)) {
      return refusal(folder.string(), ": has ", example_by_extension[extension], " but no ",
                     format.index_file, ".\n  Copy the index there, or name a whole model's file ",
                     format.whole_file, ".");
    }
  }
  for (const char* extension : {".pth", ".pt", ".pdparams"}) {
    if (example_by_extension.contains(extension)) {
      return refusal(folder.string(), ": has its weights only as ", example_by_extension[extension],
                     ", which is not Hugging Face's layout.\n  Convert them: load the model with ",
                     "transformers and call save_pretrained().");
    }
  }
  return refusal(folder.string(), ": has neither ", kWeightsFile,
                 " nor pytorch_model.bin, whole or in shards.",
                 "\n  Add the weights, or set continue_training to false to start from random "
                 "ones.");
}

}  // namespace

absl::StatusOr<WeightReader> WeightReader::open(const std::filesystem::path& folder) {
  WeightReader reader;
  for (const WeightFormat& format : kWeightFormats) {
    if (is_file(folder / format.whole_file)) {
      ASSIGN_OR_RETURN(reader.tensors_, format.read_header(folder / format.whole_file));
      return reader;
    }
    if (is_file(folder / format.index_file)) {
      ASSIGN_OR_RETURN(reader.tensors_, read_shards(folder, format));
      return reader;
    }
  }
  return explain_missing_weights(folder);
}

absl::StatusOr<WeightReader> WeightReader::open_file(const std::filesystem::path& file) {
  WeightReader reader;
  ASSIGN_OR_RETURN(reader.tensors_, file.extension() == ".bin" ? read_pytorch_header(file)
                                                               : read_safetensors_header(file));
  return reader;
}

void WeightReader::restore_prefix_of(const std::string& name) {
  const std::string prefix = name.substr(0, name.find('.') + 1);
  if (!tensors_.contains(name) && tensors_.contains(name.substr(prefix.size()))) {
    for (auto& [short_name, tensor] : std::exchange(tensors_, {})) {
      tensors_[prefix + short_name] = std::move(tensor);
    }
  }
}

absl::Status WeightReader::read(const std::string& name, const Block& block, float* destination,
                                int64_t stride) const {
  const auto found = tensors_.find(name);
  LOCKSTEP_CHECK(found != tensors_.end());
  const Tensor& tensor = found->second;
  if (tensor.type != "F32" && tensor.type != "F16" && tensor.type != "BF16") {
    return refusal(tensor.file.string(), ": tensor ", excerpt(name), " has type ", tensor.type,
                   ".\n  Use a model that is not quantized: its weights must be F32, F16 or BF16.");
  }
  ASSIGN_OR_RETURN(const InputFile file, InputFile::open(tensor.file));
  return for_each_run(tensor, block, stride, [&](const ElementRun& run) {
    if (tensor.type == "F32") {
      return file.read_at(tensor.offset + (4 * run.in_tensor), destination + run.in_buffer,
                          4 * run.count);
    }
    return read_widened(file, tensor.offset + (2 * run.in_tensor), run.count,
                        tensor.type == "BF16" ? ElementType::kBfloat16 : ElementType::kFloat16,
                        destination + run.in_buffer);
  });
}

}  // namespace lockstep
