// The final folder and each checkpoint have what transformers needs, each file from its owner.
#include "runtime/io/file.h"
#include "test/compiler/job_fixture.h"
#include "test/runtime/io/mock_hub.h"

namespace lockstep::testing {
namespace {

namespace fs = std::filesystem;
using Files = std::map<std::string, std::string>;
using ::testing::HasSubstr;
using ::testing::Not;

constexpr char kAutoMap[] = R"({"AutoConfig": "shape.Config", "AutoModel": "layers.Model",
    "AutoOther": "owner/other--elsewhere.Model", "AutoOutside": "../outside.Model"})";

// Running any of it would fail.
Files chatglm2_code() {
  return {{"shape.py", "raise SystemExit(1)"},
          {"layers.py", "from .shape import Config\ndef f():\n    from .packing import pack\n"},
          {"packing.py", "from .layers import Model"},
          {"pieces.py", "raise SystemExit(2)"},
          {"tokenizer.model", "pieces"},
          {"tokenizer_config.json", R"({"auto_map": {"AutoTokenizer": ["pieces.Pieces", null]}})"}};
}

class SavedFolderTest : public JobTest {
 protected:
  SavedFolderTest() {
    const Json config = {{"model_type", "llama"},    {"hidden_size", 16},
                         {"intermediate_size", 8},   {"num_hidden_layers", 1},
                         {"num_attention_heads", 2}, {"vocab_size", 512}};
    model_ = {{"config.json", config.dump()},
              {"generation_config.json", R"({"top_k": 1})"},
              {"tokenizer.json", R"({"of": "the model"})"},
              {"tokenizer_config.json", R"({"of": "the model"})"}};
  }

  MockHub::Reply answer(const MockHub::Request& request) {
    const std::string file = fs::path(request.path).filename();
    if (file == busy_file_) {
      return {.code = 503, .headers = "Retry-After: 0\r\n"};
    }
    if (!model_.contains(file)) {
      return {.code = 404, .headers = "X-Repo-Commit: c0ffee\r\nX-Error-Code: EntryNotFound\r\n"};
    }
    const size_t etag = std::hash<std::string>()(file);
    return {.headers = absl::StrCat("X-Repo-Commit: c0ffee\r\nETag: ", etag, "\r\n"),
            .body = model_[file]};
  }

  void write(const std::string& folder, const Files& files) {
    for (const auto& [name, contents] : files) {
      folder_.write(absl::StrCat(folder, "/", name), contents);
    }
  }

  // On rows of ids. The hub has `model_` under every name.
  CommandResult train(const Json& keys) {
    const Json base = {{"train_dataset_path", absl::StrCat(kCases, "sft.jsonl")},
                       {"task", "sft"},
                       {"continue_training", false},
                       {"max_length", 96},
                       {"max_steps", 1},
                       {"save_steps", 1},
                       {"threads", 1},
                       {"resume_from_checkpoint", false},
                       {"output_dir", "out"}};
    folder_.write("job.json", with(base, keys).dump());
    const MockHub hub([this](const MockHub::Request& request) { return answer(request); });
    CommandResult result = command(
        "/usr/bin/env", {"HF_HUB_CACHE=cache", "HF_ENDPOINT=" + hub.url(), "HF_HUB_OFFLINE=0",
                         "HF_HUB_DISABLE_IMPLICIT_TOKEN=1", "no_proxy=127.0.0.1",
                         program_path("lockstep"), "train", "job.json"});
    EXPECT_EQ(result.status, 0) << result.error;
    return result;
  }

  void expect_saved(const Files& files) {
    for (const char* folder : {"out", "out/checkpoint-1"}) {
      for (const auto& [name, contents] : files) {
        EXPECT_EQ(read_file(folder_ / folder / name).value_or("absent"), contents)
            << folder << "/" << name;
      }
    }
  }

  Files model_;
  std::string busy_file_;
};

TEST_F(SavedFolderTest, ACheckpointHasTheTokenizerAndTheTemplateOfTheRun) {
  model_.insert({{"merges.txt", "a b"}, {"additional_chat_templates/tool_use.jinja", "tools"}});
  write("model", model_);
  model_.erase("config.json");
  train({{"model_name_or_path", "model"}});
  expect_saved(model_);
  train({{"model_name_or_path", "model"}, {"chat_template", "{{ messages }}"}});
  expect_saved({{"chat_template.jinja", "{{ messages }}"},
                {"additional_chat_templates/tool_use.jinja", "absent"}});
}

TEST_F(SavedFolderTest, TheUsersOwnFilesInTheOutputFolderAreNotLost) {
  model_["merges.txt"] = "the model's";
  write("model", model_);
  write("out", {{"vocab.json", "mine"}, {"merges.txt", "mine too"}});
  train({{"model_name_or_path", "model"}});
  EXPECT_EQ(read_file(folder_ / "out/vocab.json").value_or(""), "mine");
  EXPECT_EQ(read_file(folder_ / "out/previous-1/merges.txt").value_or(""), "mine too");
}

TEST_F(SavedFolderTest, ATokenizerMayHaveTensOfThousandsOfAddedTokens) {
  SortedJson config = {{"auto_map", {{"AutoTokenizer", "pieces.Pieces"}}}, {"chat_template", ""}};
  for (int id = 0; id < 20'000; ++id) {
    config["added_tokens_decoder"][absl::StrCat(id)] = {{"content", absl::StrCat("<", id, ">")}};
  }
  model_["tokenizer_config.json"] = config.dump();
  model_["pieces.py"] = "pass";
  write("model", model_);
  train({{"model_name_or_path", "model"},
         {"chat_template", folder_.write("own.jinja", "{{ messages }}").string()}});
  expect_saved({{"pieces.py", "pass"}, {"chat_template.jinja", "{{ messages }}"}});
}

TEST_F(SavedFolderTest, EachConfigComesFromItsOwner) {
  write("model", model_);
  write("other", {{"tokenizer.json", R"({"of": "the other"})"},
                  {"second.json", R"({"of": "the file"})"},
                  {"tokenizer_config.json", R"({"of": "the other"})"},
                  {"generation_config.json", R"({"top_k": 2})"}});
  for (const std::string tokenizer : {"other", "other/second.json"}) {
    train({{"model_name_or_path", "model"}, {"tokenizer_name_or_path", tokenizer}});
    expect_saved({{"generation_config.json", R"({"top_k": 1})"},
                  {"tokenizer_config.json", R"({"of": "the other"})"},
                  {"tokenizer.json",
                   tokenizer == "other" ? R"({"of": "the other"})" : R"({"of": "the file"})"}});
  }
}

TEST_F(SavedFolderTest, WhatACacheOfAutoTokenizerLacksIsFetched) {
  Files cached = model_;
  cached.erase("generation_config.json");
  write("cache/models--owner--model/snapshots/c0ffee", cached);
  folder_.write("cache/models--owner--model/refs/main", "c0ffee");
  busy_file_ = "generation_config.json";
  EXPECT_THAT(train({{"model_name_or_path", "owner/model"}}).out,
              has_all("warning", "HTTP 503 for generation_config.json"));
  busy_file_.clear();
  EXPECT_THAT(train({{"model_name_or_path", "owner/model"}}).out, Not(HasSubstr("warning")));
  expect_saved({{"generation_config.json", R"({"top_k": 1})"}});
}

TEST_F(SavedFolderTest, ATokenizerThatTheHubFailsToGiveDrawsAWarning) {
  busy_file_ = "tokenizer.json";
  EXPECT_THAT(train({{"model_name_or_path", "owner/model"}}).out,
              has_all("warning: the model is saved without a tokenizer", "HTTP 503"));
}

TEST_F(SavedFolderTest, TheCodeThatAutoMapNamesIsCarriedAlong) {
  const fs::path job = small_chatglm2_job({{"auto_map", Json::parse(kAutoMap)}});
  const std::string model = job.stem();
  write(model, chatglm2_code());
  write(model, {{"unrelated.py", ""}, {"../outside.py", ""}});
  EXPECT_THAT(train({{"model_name_or_path", model}}).out, Not(HasSubstr("warning")));
  expect_saved(chatglm2_code());
  expect_saved({{"unrelated.py", "absent"}, {"outside.py", "absent"}});
  fs::remove(folder_ / model / "packing.py");
  EXPECT_THAT(train({{"model_name_or_path", model}}).out, has_all("warning", "lacks packing.py"));
  EXPECT_TRUE(is_file(folder_ / "out/previous-1/packing.py"));
  expect_saved({{"packing.py", "absent"}});
}

TEST_F(SavedFolderTest, AModelWhoseShapeIsBuiltInGetsItsPublishedConfig) {
  model_ = chatglm2_code();
  model_["config.json"] =
      Json{{"model_type", "chatglm"}, {"num_layers", 28}, {"auto_map", Json::parse(kAutoMap)}}
          .dump();
  train({{"model_name_or_path", "THUDM/chatglm2-6b"},
         {"num_hidden_layers", 1},
         {"hidden_size", 16},
         {"intermediate_size", 8},
         {"num_attention_heads", 2},
         {"vocab_size", 512}});
  expect_saved(chatglm2_code());
  for (const char* file : {"out/config.json", "out/checkpoint-1/config.json"}) {
    const Json config = read_json_document(folder_ / file).value().object;
    EXPECT_EQ(member(config, "auto_map"), Json::parse(kAutoMap));
    EXPECT_EQ(member(config, "num_layers"), 1);
  }
}

}  // namespace
}  // namespace lockstep::testing
