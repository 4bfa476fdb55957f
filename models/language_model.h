// What an objective needs of a model.
#pragma once

#include <limits>
#include <map>

#include "frontend/parallelize.h"

namespace lockstep {

// Rows of tokens, and the labels that some of them predict.
struct TokenBatch {
  Tensor ids;
  Tensor positions;
  Tensor key_limits;
  Tensor label_places;
  Tensor label_ids;
  std::optional<Tensor> noise;  // For dropout. The reference model gets none.
  int64_t row_length = 0;       // The job's.
};

// What attention needs to know about the row.
struct AttentionContext {
  Tensor angles;
  Tensor key_limits;
  std::optional<Tensor> noise;
  std::optional<int64_t> window;
};

struct ModelFacts {
  HeadCounts heads;
  int64_t vocabulary = 0;
  // Endings of the names of tensors that checkpoints may hold and the model does not use.
  std::vector<std::string> redundant_tensors;
  // Endings of the names of matrices that checkpoints hold as [inputs, outputs].
  std::vector<std::string> transposed_tensors;
  int64_t most_positions = std::numeric_limits<int64_t>::max();
  // What the user should hear about config.json, a sentence or two each.
  std::vector<std::string> notes;
  // By name, the values of frozen parameters that are in no checkpoint. The plan holds them.
  std::map<std::string, std::vector<float>> constants;
  double balance_weight = 0;  // Of the experts' balance loss, unless the job gives one.
};

class LanguageModel : public Module {
 public:
  virtual ModelFacts facts() const = 0;

  // The model's own plan, which a job may replace.
  virtual ParallelConfig parallel_plan() const = 0;

  // [rows, labels]
  virtual Tensor label_log_probs(const TokenBatch& batch) const = 0;
};

}  // namespace lockstep
