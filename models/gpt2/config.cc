#include "models/gpt2/config.h"

#include <cmath>

#include "common/numerics.h"
#include "models/config_reader.h"
#include "runtime/job/model_source.h"

namespace lockstep::gpt2 {

double Config::residual_deviation() const { return initializer_range / std::sqrt(2 * layers); }

absl::StatusOr<Config> read_config(const JsonDocument& document) {
  ConfigReader reader(document);
  if (reader.find("activation_function") != "gelu_pytorch_tanh") {
    reader.require_absent_or("activation_function", "gelu_new");
  }
  reader.require_absent_or("scale_attn_weights", true);
  reader.require_absent_or("scale_attn_by_inverse_layer_idx", false);
  reader.require_plain_decoder();
  const auto key = [&](const char* own) { return gpt2_key(document.object, own); };
  const int64_t hidden_size = reader.size(key("n_embd"));
  Config config = {.layers = reader.layer_count(key("n_layer")),
                   .hidden_size = hidden_size,
                   .intermediate_size = reader.size("n_inner", 4 * hidden_size),
                   .heads = reader.size(key("n_head")),
                   .vocabulary = reader.size("vocab_size"),
                   .positions = reader.size(key("n_positions"), 1024),
                   .norm_epsilon = reader.positive_number("layer_norm_epsilon", 1e-5),
                   .initializer_range = reader.positive_number("initializer_range", 0.02),
                   .embedding_dropout = reader.probability("embd_pdrop", 0.1),
                   .attention_dropout = reader.probability("attn_pdrop", 0.1),
                   .residual_dropout = reader.probability("resid_pdrop", 0.1),
                   .is_head_tied = reader.flag("tie_word_embeddings", true)};
  if (hidden_size % config.heads != 0 || hidden_size / config.heads > kMaxHeadSize) {
    reader.refuse(key("n_head"), "cannot be used",
                  absl::StrCat("Make it divide n_embd into heads of up to ", kMaxHeadSize));
  }
  config.notes =
      reader.notes({"n_embd", "n_layer", "n_head", "n_positions", "n_ctx",
                    "reorder_and_upcast_attn", "summary_activation", "summary_first_dropout",
                    "summary_proj_to_labels", "summary_type", "summary_use_proj"});
  RETURN_IF_ERROR(reader.status());
  return config;
}

}  // namespace lockstep::gpt2
