#include "runtime/weights/merge.h"

#include <numeric>

#include "absl/strings/str_join.h"

#include "runtime/io/file.h"
#include "runtime/job/model_family.h"
#include "runtime/job/model_source.h"
#include "runtime/weights/adapter_files.h"
#include "runtime/weights/carried_files.h"
#include "runtime/weights/saved_model.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

struct Matrix {
  int64_t rows = 0;
  int64_t columns = 0;
  std::vector<float> values;

  Matrix transposed() const {
    Matrix result = {columns, rows, std::vector<float>(values.size())};
    for (int64_t index = 0; index < std::ssize(values); ++index) {
      result.values[index % columns * rows + index / columns] = values[index];
    }
    return result;
  }
};

// A weight gains scale × left × right.
struct Change {
  Matrix left, right;
};

absl::StatusOr<Matrix> read_matrix(const WeightReader& reader, const std::string& name) {
  const std::vector<int64_t>& shape = reader.tensors().at(name).shape;
  Matrix matrix = {shape[0], shape[1], std::vector<float>(shape[0] * shape[1])};
  RETURN_IF_ERROR(reader.read(name, {0, shape[0], 0, shape[1]}, matrix.values.data(), shape[1]));
  return matrix;
}

class Merger {
 public:
  Merger(WeightReader base, WeightReader adapter, const AdapterSettings& settings,
         bool is_transposed)
      : base_(std::move(base)),
        adapter_(std::move(adapter)),
        settings_(settings),
        is_transposed_(is_transposed) {}

  absl::Status match_tensors() {
    for (const auto& [name, tensor] : adapter_.tensors()) {
      if (!name.starts_with(kAdapterPrefix) ||
          !(name.ends_with(kDownEnding) || name.ends_with(kUpEnding))) {
        return refusal(
            tensor.file.string(), ": the tensor ", excerpt(name),
            " is not one of a linear layer's two LoRA matrices.\n  Merge this adapter with PEFT.");
      }
      const std::string stem = name.substr(0, name.size() - kUpEnding.size());
      const std::string weight =
          stem.substr(std::min(kAdapterPrefix.size(), stem.size())) + ".weight";
      if (stems_.empty()) {
        base_.restore_prefix_of(weight);
      }
      stems_[weight] = stem;
      RETURN_IF_ERROR(check_fit(weight, stem, tensor.file));
    }
    return absl::OkStatus();
  }

  size_t layers() const { return stems_.size(); }

  absl::Status write(const fs::path& file, ElementType type) const {
    WeightWriter::Shapes shapes;
    for (const auto& [name, tensor] : base_.tensors()) {
      // Older files also hold masks, which transformers no longer reads.
      const bool is_mask =
          name.ends_with(".bias") && (tensor.type == "BOOL" || tensor.type == "U8");
      if (!is_mask) {
        shapes[name] = tensor.shape;
      }
    }
    ASSIGN_OR_RETURN(const std::unique_ptr<WeightWriter> writer,
                     WeightWriter::create(file, shapes, type));
    for (const auto& [name, shape] : shapes) {
      RETURN_IF_ERROR(write_tensor(*writer, name, shape));
    }
    return writer->commit();
  }

 private:
  static std::vector<int64_t> shape_in(const WeightReader& reader, const std::string& name) {
    const auto found = reader.tensors().find(name);
    return found == reader.tensors().end() ? std::vector<int64_t>() : found->second.shape;
  }

  absl::Status check_fit(const std::string& weight, const std::string& stem,
                         const fs::path& file) const {
    const std::vector<int64_t> shape = shape_in(base_, weight);
    const std::vector<int64_t> down = shape_in(adapter_, stem + std::string(kDownEnding));
    const std::vector<int64_t> up = shape_in(adapter_, stem + std::string(kUpEnding));
    if (shape.size() == 2 && down == std::vector{settings_.rank, shape[is_transposed_ ? 0 : 1]} &&
        up == std::vector{shape[is_transposed_ ? 1 : 0], settings_.rank}) {
      return absl::OkStatus();
    }
    return refusal(
        file.string(), ": lora_A [", absl::StrJoin(down, ", "), "] and lora_B [",
        absl::StrJoin(up, ", "), "] of rank ", settings_.rank, " do not fit the base model's ",
        excerpt(weight),
        shape.empty() ? ", which it lacks" : absl::StrCat(" [", absl::StrJoin(shape, ", "), "]"),
        ".\n  Name the model that the adapter was trained on, with --model_name_or_path.");
  }

  absl::StatusOr<Change> change_of(const std::string& weight) const {
    const auto found = stems_.find(weight);
    if (found == stems_.end()) {
      return Change();
    }
    ASSIGN_OR_RETURN(const Matrix down,
                     read_matrix(adapter_, found->second + std::string(kDownEnding)));
    ASSIGN_OR_RETURN(const Matrix up,
                     read_matrix(adapter_, found->second + std::string(kUpEnding)));
    return is_transposed_ ? Change{down.transposed(), up.transposed()} : Change{up, down};
  }

  void add_to_row(const Change& change, int64_t row, float* values) const {
    const auto& [left, right] = change;
    std::vector<double> sums(right.columns);
    for (int64_t inner = 0; inner < right.rows; ++inner) {
      const double factor = settings_.scale() * left.values[row * left.columns + inner];
      for (int64_t column = 0; column < right.columns; ++column) {
        sums[column] += factor * right.values[inner * right.columns + column];
      }
    }
    for (int64_t column = 0; column < right.columns; ++column) {
      values[column] = static_cast<float>(values[column] + sums[column]);
    }
  }

  absl::Status write_tensor(const WeightWriter& writer, const std::string& name,
                            const std::vector<int64_t>& shape) const {
    ASSIGN_OR_RETURN(const Change change, change_of(name));
    const int64_t columns = std::max<int64_t>(shape.empty() ? 1 : shape.back(), 1);
    const int64_t rows =
        std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies()) / columns;
    const int64_t rows_at_once = divide_up(int64_t{1} << 20, columns);
    std::vector<float> values;
    for (int64_t first = 0; first < rows; first += rows_at_once) {
      const Block block = {first, std::min(rows_at_once, rows - first), 0, columns};
      values.resize(block.rows * columns);
      RETURN_IF_ERROR(base_.read(name, block, values.data(), columns));
      for (int64_t row = 0; row < block.rows; ++row) {
        add_to_row(change, first + row, &values[row * columns]);
      }
      RETURN_IF_ERROR(writer.write(name, block, values.data(), columns));
    }
    return absl::OkStatus();
  }

  WeightReader base_;
  const WeightReader adapter_;
  const AdapterSettings settings_;
  const bool is_transposed_;
  std::map<std::string, std::string> stems_;  // By weight, what its two matrices' names start with.
};

// A job finds the base model and its files, in the working directory or beside the adapter.
absl::StatusOr<Job> job_on_base(const MergeOptions& options, const JsonDocument& config) {
  std::error_code ignored;
  const fs::path folder = fs::weakly_canonical(fs::absolute(options.adapter, ignored), ignored);
  Settings settings = {folder, config.name};
  const auto take = [&](const char* key, const char* name) {
    settings.by_key[key] = {name, member(config.object, name), config.place(name)};
  };
  if (options.base.empty() && member(config.object, "base_model_name_or_path").is_null()) {
    return refusal(
        config.name,
        ": names no base model, as after a start from random weights or from a module in Python.\n "
        " If there is a folder of it, give that with --model_name_or_path.");
  }
  if (options.base.empty()) {
    take("model_name_or_path", "base_model_name_or_path");
    take("model_revision", "revision");
  } else {
    settings.by_key["model_name_or_path"] = {"model_name_or_path", options.base, "command line"};
  }
  // The adapter's own tokenizer has the chat template that it was trained with.
  if (is_file(folder / "tokenizer.json") || is_file(folder / "tokenizer.model")) {
    settings.set("tokenizer_name_or_path", folder.string());
  }
  return make_job(std::move(settings));
}

absl::Status make_empty_folder(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error || !fs::is_empty(folder, error)) {
    return refusal("command line: -o ", folder.string(),
                   error ? ": " + error.message() : " is not empty",
                   ".\n  Name a new folder for the merged model.");
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status merge_adapter(const MergeOptions& options, std::ostream& log) {
  if (!is_file(options.adapter / kAdapterConfigFile)) {
    return refusal(
        options.adapter.string(), ": has no ", kAdapterConfigFile,
        ".\n  Name the output_dir or a checkpoint of a LoRA run, or an adapter of PEFT.");
  }
  ASSIGN_OR_RETURN(const JsonDocument config,
                   read_json_document(options.adapter / kAdapterConfigFile));
  ASSIGN_OR_RETURN(const AdapterSettings settings, adapter_settings_in(config));
  ASSIGN_OR_RETURN(const fs::path file, adapter_weights_in(options.adapter));
  ASSIGN_OR_RETURN(WeightReader adapter, WeightReader::open_file(file));
  ASSIGN_OR_RETURN(const Job job, job_on_base(options, config));
  ASSIGN_OR_RETURN(const JsonDocument model_config, read_model_config(job));
  ASSIGN_OR_RETURN(const fs::path base_folder, find_model(job, ModelPart::kWeights));
  ASSIGN_OR_RETURN(WeightReader base, WeightReader::open(base_folder));
  // PEFT too goes by the layers, whatever the adapter's flag says.
  const ModelFamily* family = find_model_family(model_config.object);
  Merger merger(std::move(base), std::move(adapter), settings,
                family != nullptr ? family->stores_layers_transposed
                                  : member(config.object, "fan_in_fan_out") == true);
  RETURN_IF_ERROR(merger.match_tensors());
  ASSIGN_OR_RETURN(CarriedFiles carried, find_carried_files(job, log));
  // A run writes its closing token there.
  if (const fs::path own = options.adapter / "generation_config.json"; is_file(own)) {
    carried.by_name[own.filename()] = own;
  }
  RETURN_IF_ERROR(make_empty_folder(options.output));
  RETURN_IF_ERROR(merger.write(options.output / "model.safetensors", options.type));
  RETURN_IF_ERROR(carried.copy_to(options.output));
  RETURN_IF_ERROR(
      write_file(options.output / "config.json",
                 model_config_text(completed_config(job, model_config.object), options.type)));
  log << "Merged " << merger.layers() << " layers into " << options.output.string() << "\n";
  return absl::OkStatus();
}

}  // namespace lockstep
