#include "runtime/io/hub.h"

#include <algorithm>
#include <string_view>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"

#include "runtime/io/hub_client.h"
#include "runtime/io/json.h"
#include "runtime/io/weight_files.h"

namespace lockstep {
namespace {

bool is_name_part(const std::string& part) {
  constexpr size_t kLongest = 96;
  const auto is_word = [](char byte) { return absl::ascii_isalnum(byte) || byte == '_'; };
  return !part.empty() && part.size() <= kLongest && is_word(part.front()) &&
         is_word(part.back()) && !absl::StrContains(part, "--") && !absl::StrContains(part, "..") &&
         std::ranges::all_of(
             part, [&](char byte) { return is_word(byte) || byte == '-' || byte == '.'; });
}

absl::Status not_on_hub(const HubClient& client, const std::string& what) {
  return refusal(client.name(), ": is not a folder, and was not found on the hub with ", what,
                 ".\n  Check the spelling, or give the path of a model folder.");
}

absl::Status fetch_config(HubClient& client) {
  ASSIGN_OR_RETURN(const bool found, client.fetch("config.json"));
  return found ? absl::OkStatus() : not_on_hub(client, "a config.json");
}

absl::Status fetch_tokenizer(HubClient& client) {
  const CachedModel& cache = client.cache();
  const auto has_vocabulary = [&] {
    return cache.has("tokenizer.json") || cache.has("tokenizer.model");
  };
  // Other programs fill the cache with just the files that they need, and these two suffice.
  if (has_vocabulary() &&
      (cache.has("tokenizer_config.json") || cache.is_known_absent("tokenizer_config.json"))) {
    return absl::OkStatus();
  }
  // It may be the only file that names the EOS token.
  RETURN_IF_ERROR(client.fetch("config.json").status());
  for (const char* file : kTokenizerFiles) {
    if (std::string_view(file) != "tokenizer_config.json") {
      RETURN_IF_ERROR(client.fetch(file).status());
    }
  }
  RETURN_IF_ERROR(client.fetch("additional_chat_templates/tool_use.jinja").status());
  // Last, so that an interrupted download does not look whole.
  RETURN_IF_ERROR(client.fetch("tokenizer_config.json").status());
  return has_vocabulary() ? absl::OkStatus()
                          : not_on_hub(client, "a tokenizer.json or a tokenizer.model");
}

// Whether the model has its weights in this format.
absl::StatusOr<bool> fetch_weights_as(HubClient& client, const WeightFormat& format) {
  if (client.cache().has(format.whole_file) || !client.cache().has(format.index_file)) {
    ASSIGN_OR_RETURN(const bool is_whole, client.fetch(format.whole_file));
    if (is_whole) {
      return true;
    }
  }
  ASSIGN_OR_RETURN(const bool is_sharded, client.fetch(format.index_file));
  if (!is_sharded) {
    return false;
  }
  ASSIGN_OR_RETURN(const auto shard_of,
                   read_safetensors_index(client.cache().snapshot() / format.index_file));
  for (const auto& [tensor, shard] : shard_of) {
    ASSIGN_OR_RETURN(const bool found, client.fetch(shard));
    if (!found) {
      return refusal(client.name(), ": its index lists the shard ", excerpt(shard),
                     ", which the hub does not have.\n  Use another copy of the model.");
    }
  }
  return true;
}

absl::Status fetch_weights(HubClient& client) {
  // A format that the cache has begun comes first, so that no weights are downloaded twice.
  auto formats = kWeightFormats;
  const auto begun = std::ranges::find_if(formats, [&](const WeightFormat& format) {
    return client.cache().has(format.whole_file) || client.cache().has(format.index_file);
  });
  std::ranges::rotate(formats, begun);
  for (const WeightFormat& format : formats) {
    ASSIGN_OR_RETURN(const bool found, fetch_weights_as(client, format));
    if (found) {
      return absl::OkStatus();
    }
  }
  return not_on_hub(
      client, absl::StrCat("a ", kWeightsFile, " or a pytorch_model.bin, whole or in shards"));
}

}  // namespace

bool is_hub_name(const std::string& name) {
  const std::vector<std::string> parts = absl::StrSplit(name, '/');
  return parts.size() <= 2 && std::ranges::all_of(parts, is_name_part);
}

absl::StatusOr<std::filesystem::path> fetch_from_hub(const std::string& name, ModelPart part) {
  return fetch_from_hub(name, part, "main");
}

absl::StatusOr<std::filesystem::path> fetch_from_hub(const std::string& name, ModelPart part,
                                                     const std::string& revision) {
  if (!is_hub_name(name)) {
    return refusal(excerpt(name), " is neither a folder nor a hub name.\n  Give the path of a ",
                   "model folder, or a name such as \"HuggingFaceTB/SmolLM2-135M-Instruct\".");
  }
  // It becomes a path in the cache.
  const std::vector<std::string> words = absl::StrSplit(revision, '/');
  if (std::ranges::any_of(words,
                          [](const std::string& word) { return word.empty() || word[0] == '.'; })) {
    return refusal(name, ": ", excerpt(revision), " cannot be a revision.\n  Name a branch, a tag ",
                   "or a commit.");
  }
  HubClient client(name, revision);
  switch (part) {
    case ModelPart::kConfig:
      RETURN_IF_ERROR(fetch_config(client));
      break;
    case ModelPart::kTokenizer:
      RETURN_IF_ERROR(fetch_tokenizer(client));
      break;
    case ModelPart::kWeights:
      RETURN_IF_ERROR(fetch_weights(client));
      break;
  }
  return client.cache().snapshot();
}

}  // namespace lockstep
