// A transformer whose attention and MLP run side by side on one norm, and a focal loss.
#include "compiler/commands.h"
#include "frontend/functions.h"
#include "frontend/layers.h"
#include "models/config_reader.h"
#include "models/registry.h"

namespace {

using namespace lockstep;

constexpr int64_t kHeadSize = 16;
constexpr double kDeviation = 0.02;
constexpr double kEpsilon = 1e-5;

struct Sizes {
  int64_t layers, width, heads, vocabulary;
  double dropout;
};

Tensor mish(Tensor x) { return x * tanh(softplus(x)); }

class Block : public Layer<Block> {
 public:
  Block(Module& parent, const std::string& name, const Sizes& sizes)
      : Layer(parent, name),
        dropout_(sizes.dropout),
        norm_(*this, "norm", sizes.width, kEpsilon),
        // Queries, one key head and one value head that all of them share, and the MLP's input.
        in_(*this, "in", sizes.width,
            {sizes.heads * kHeadSize, kHeadSize, kHeadSize, 4 * sizes.width}, kDeviation, false),
        query_norm_(*this, "query_norm", kHeadSize, kEpsilon),
        key_norm_(*this, "key_norm", kHeadSize, kEpsilon),
        gate_(*this, "gate", {.shape = {sizes.heads, 1}}),
        attention_out_(*this, "attention_out", sizes.heads * kHeadSize, sizes.width, kDeviation),
        mlp_out_(*this, "mlp_out", 4 * sizes.width, sizes.width, kDeviation) {}

  ModuleKind kind() const override { return ModuleKind::kLayer; }

  Tensor forward(Tensor x, Tensor angles, const TokenBatch& batch) const {
    const std::vector<Tensor> parts = in_(norm_(x));
    const Tensor query = rotary(query_norm_(unflatten(parts[0], kHeadSize)), angles);
    const Tensor key = rotary(key_norm_(parts[1]), angles);
    const Tensor heads =
        attention(query, key, parts[2], batch.key_limits, kHeadSize, {batch.noise, dropout_});
    x = x + attention_out_(flatten(heads * sigmoid(x.graph().weight(gate_))));
    return x + mlp_out_(mish(parts[3]));
  }

 private:
  double dropout_;
  LayerNorm norm_;
  FusedLinear in_;
  RmsNorm query_norm_, key_norm_;
  Parameter gate_;
  Linear attention_out_, mlp_out_;
};

class SideBySide : public LanguageModel {
 public:
  explicit SideBySide(const Sizes& sizes)
      : sizes_(sizes),
        embedding_(*this, "embedding", sizes.vocabulary, sizes.width, kDeviation),
        blocks_(*this, "blocks", sizes.layers, sizes),
        norm_(*this, "norm", sizes.width, kEpsilon),
        head_(*this, "head", embedding_, /*is_tied=*/false) {}

  ModelFacts facts() const override { return {{sizes_.heads, 1}, sizes_.vocabulary}; }

  Tensor label_log_probs(const TokenBatch& batch) const override {
    const Tensor angles = rotary_angles(batch.positions, plain_rotary_frequencies(1e4, kHeadSize));
    Tensor x = embedding_(batch.ids);
    for (const Block& block : blocks_) {
      x = block(x, angles, batch);
    }
    return head_(norm_(select_tokens(x, batch.label_places)), batch.label_ids);
  }

  // All that the model says about parallelism.
  ParallelConfig parallel_plan() const override {
    return {.mp_config = {{"embedding", RowWiseParallel()},
                          {"blocks.*.in", ColWiseParallel()},
                          {"blocks.*_out", RowWiseParallel()},
                          {"head", ColWiseParallel()}},
            .sp_config = {{"embedding", SequenceParallelBegin()}, {"norm", SequenceParallelEnd()}},
            .pp_config = {.split_spec = "blocks"}};
  }

 private:
  Sizes sizes_;
  Embedding embedding_;
  ModuleList<Block> blocks_;
  LayerNorm norm_;
  LanguageHead head_;
};

absl::StatusOr<std::unique_ptr<LanguageModel>> make(const JsonDocument& config) {
  ConfigReader reader(config);
  const Sizes sizes = {reader.layer_count("num_hidden_layers"), reader.size("hidden_size"),
                       reader.size("num_attention_heads"), reader.size("vocab_size"),
                       reader.probability("attention_probs_dropout_prob", 0)};
  RETURN_IF_ERROR(reader.status());
  return std::make_unique<SideBySide>(sizes);
}

// -(1 - p)² ln p: tokens that the model already knows count for less.
Tensor focal_loss(const Job& /*job*/, Tensor log_probs) {
  const Tensor miss = -exp(log_probs) + 1;
  return -(miss * miss * log_probs);
}

}  // namespace

int main(int count, char** values) {
  lockstep::register_model("side_by_side", make);
  lockstep::register_token_loss("focal", focal_loss);
  return lockstep::run_commands(count, values);
}
