#include "models/registry.h"

#include "models/chatglm2/model.h"
#include "models/llama/model.h"

namespace lockstep {

absl::StatusOr<std::unique_ptr<LanguageModel>> make_model(const JsonDocument& config) {
  const Json type = config.object.value("model_type", Json());
  if (type == "llama") {
    ASSIGN_OR_RETURN(const llama::Config llama_config, llama::read_config(config));
    return std::make_unique<llama::CausalLanguageModel>(llama_config);
  }
  if (type == "chatglm") {
    ASSIGN_OR_RETURN(const chatglm2::Config chatglm2_config, chatglm2::read_config(config));
    return std::make_unique<chatglm2::ConditionalGeneration>(chatglm2_config);
  }
  return refusal(
      config.place("model_type"), ": model_type ", excerpt(type),
      " is not one that this version has.\n  Use a model of type \"llama\" or \"chatglm\".");
}

}  // namespace lockstep
