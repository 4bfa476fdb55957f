#include "runtime/weights/tied_head.h"

#include "runtime/job/model_source.h"

namespace lockstep {
namespace {

bool ties_head(const Program& program) {
  return std::ranges::count(program.redundant_tensors, kHeadTensor) != 0 &&
         !StoredTensors(program).has(kHeadTensor) && asks_for_tied_head(program.model_config);
}

// Beside a model that was saved without its prefix, the head has been given one too.
std::optional<std::string> find_head(const Program& program, const WeightReader& reader) {
  if (reader.tensors().contains(kHeadTensor)) {
    return kHeadTensor;
  }
  const StoredTensors own(program);
  for (const auto& [name, tensor] : reader.tensors()) {
    if (name.substr(name.find('.') + 1) == kHeadTensor && !own.shapes().contains(name)) {
      return name;
    }
  }
  return std::nullopt;
}

// Of the matrices with a row for each token, the first of the widest. A narrow one is an adapter.
std::string find_embedding(const Program& program) {
  const WeightList weights = program.model_weights();
  const auto width_of = [&](const auto& weight) {
    const std::vector<int64_t>& shape = weight.second;
    return shape.size() == 2 && shape.front() == program.vocabulary ? shape.back() : 0;
  };
  const auto found = std::ranges::max_element(weights, {}, width_of);
  return found == weights.end() || width_of(*found) == 0 ? "" : found->first;
}

absl::StatusOr<bool> are_equal(const WeightReader& reader, const std::string& first,
                               const std::string& second) {
  constexpr int64_t kElementsAtOnce = int64_t{1} << 18;
  const std::vector<int64_t>& shape = reader.tensors().at(first).shape;
  if (shape != reader.tensors().at(second).shape) {
    return false;
  }
  const int64_t rows_at_once = divide_up(kElementsAtOnce, shape[1]);
  for (int64_t row = 0; row < shape[0]; row += rows_at_once) {
    const Block block = {row, std::min(rows_at_once, shape[0] - row), 0, shape[1]};
    std::vector<float> left(block.rows * block.columns);
    std::vector<float> right(left.size());
    RETURN_IF_ERROR(reader.read(first, block, left.data(), block.columns));
    RETURN_IF_ERROR(reader.read(second, block, right.data(), block.columns));
    if (left != right) {
      return false;
    }
  }
  return true;
}

// An embedding that is missing, or has the wrong shape, is left to check_tensors().
absl::StatusOr<bool> has_other_head(const Program& program, const WeightReader& reader) {
  const std::optional<std::string> head = find_head(program, reader);
  const auto embedding = reader.tensors().find(find_embedding(program));
  if (!head || embedding == reader.tensors().end() ||
      embedding->second.shape != StoredTensors(program).shapes().at(embedding->first)) {
    return false;
  }
  ASSIGN_OR_RETURN(const bool is_same, are_equal(reader, embedding->first, *head));
  return !is_same;
}

}  // namespace

absl::StatusOr<WeightReader> open_starting_weights(const Program& program,
                                                   const std::filesystem::path& folder) {
  ASSIGN_OR_RETURN(WeightReader reader, WeightReader::open(folder));
  const StoredTensors tensors(program);
  const auto in_body = std::ranges::find_if(tensors.shapes(), [&](const auto& tensor) {
    return tensor.first != kHeadTensor && tensor.first != find_embedding(program);
  });
  reader.restore_prefix_of(in_body == tensors.shapes().end() ? find_embedding(program)
                                                             : in_body->first);
  return reader;
}

absl::StatusOr<bool> needs_own_head(const Program& program) {
  if (!program.job.continue_training || !ties_head(program)) {
    return false;
  }
  ASSIGN_OR_RETURN(const std::filesystem::path folder,
                   find_model(program.job, ModelPart::kWeights));
  ASSIGN_OR_RETURN(const WeightReader reader, open_starting_weights(program, folder));
  return has_other_head(program, reader);
}

absl::Status match_head(const Program& program, const WeightReader& reader, bool stays_tied,
                        StoredTensors& tensors, std::ostream& log) {
  const std::optional<std::string> head = find_head(program, reader);
  if (tensors.shapes().contains(kHeadTensor)) {
    head ? tensors.rename(kHeadTensor, *head) : tensors.leave_out(kHeadTensor);
    return absl::OkStatus();
  }
  if (!head || !ties_head(program)) {
    return absl::OkStatus();
  }
  const std::string embedding = find_embedding(program);
  if (!reader.tensors().contains(embedding)) {
    tensors.rename(embedding, *head);
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const bool differs, has_other_head(program, reader));
  if (!differs) {
    return absl::OkStatus();
  }
  const std::string finding = absl::StrCat(reader.tensors().at(*head).file.string(), ": ",
                                           kHeadTensor, " differs from ", embedding);
  if (!stays_tied) {
    return refusal(finding, ", but the plan has one weight for both, as config.json ties them.\n",
                   "  Compile the job again with --tie_word_embeddings false.");
  }
  log << "warning: " << finding << ". It is left out, as this plan or checkpoint ties the two.\n"
      << "  A new run of `lockstep train` would train both, as transformers does.\n";
  return absl::OkStatus();
}

}  // namespace lockstep
