#include "runtime/io/hub.h"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <optional>

#include "runtime/io/file.h"
#include "runtime/io/hub_cache.h"
#include "test/runtime/io/mock_hub.h"
#include "test/support/scratch_folder.h"
#include "test/support/status_matchers.h"

namespace lockstep::testing {
namespace {

using Reply = MockHub::Reply;
using Request = MockHub::Request;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

class HubTest : public ::testing::Test {
 protected:
  HubTest() {
    for (const char* name :
         {"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "XDG_CACHE_HOME", "HF_TOKEN",
          "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH", "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}) {
      set(name, "");
    }
    set("HF_HOME", home_.path());
    set("HF_ENDPOINT", hub_.url() + "/");
    set("no_proxy", "127.0.0.1");
  }

  // NOLINTBEGIN(concurrency-mt-unsafe): the server's thread does not read the environment.
  ~HubTest() override {
    for (const auto& [name, value] : saved_) {
      value ? setenv(name.c_str(), value->c_str(), 1) : unsetenv(name.c_str());
    }
  }

  void set(const std::string& name, const std::string& value) {
    const char* old = std::getenv(name.c_str());
    saved_.emplace(name, old == nullptr ? std::nullopt : std::optional<std::string>(old));
    setenv(name.c_str(), value.c_str(), 1);
  }
  // NOLINTEND(concurrency-mt-unsafe)

  Reply answer(const Request& request) {
    const std::string file = std::filesystem::path(request.path).filename();
    if (forced_) {
      return *forced_;
    }
    if (!files_.contains(file)) {
      return {.code = 404, .headers = "X-Repo-Commit: c0ffee\r\nX-Error-Code: EntryNotFound\r\n"};
    }
    const size_t etag = std::hash<std::string>()(file);
    return {.headers = absl::StrCat("X-Repo-Commit: c0ffee\r\nETag: W/\"", etag, "\"\r\n"),
            .body = files_[file]};
  }

  static absl::StatusOr<std::filesystem::path> fetch(ModelPart part = ModelPart::kConfig) {
    return fetch_from_hub("owner/model", part);
  }

  ScratchFolder home_;
  std::filesystem::path root_ = home_ / "hub/models--owner--model";
  std::map<std::string, std::string> files_ = {{"config.json", "{}"}};
  std::optional<Reply> forced_;
  std::map<std::string, std::optional<std::string>> saved_;
  MockHub hub_{[this](const Request& request) { return answer(request); }};
};

TEST(HubNameTest, TellsNamesFromPaths) {
  for (const char* name : {"gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct", "a_b/Llama-3.1"}) {
    EXPECT_TRUE(is_hub_name(name)) << name;
  }
  for (const char* name : {"", "/a", "a/", "./a", "../a", "a/b/c", "a b", "a--b", "a/b?c", "~/a"}) {
    EXPECT_FALSE(is_hub_name(name)) << name;
  }
}

TEST_F(HubTest, FindsTheCacheAsOtherProgramsDo) {
  set("HF_HOME", "");
  set("HOME", home_.path());
  EXPECT_EQ(HubSettings::from_environment().cache, home_ / ".cache/huggingface/hub");
  set("XDG_CACHE_HOME", home_ / "xdg");
  EXPECT_EQ(HubSettings::from_environment().cache, home_ / "xdg/huggingface/hub");
  set("HF_HOME", "~/hf");
  EXPECT_EQ(HubSettings::from_environment().cache, home_ / "hf/hub");
  set("HF_HUB_CACHE", home_ / "own");
  EXPECT_EQ(HubSettings::from_environment().cache, home_ / "own");
}

TEST_F(HubTest, DownloadsOnePartIntoTheStandardLayout) {
  files_["model.safetensors"] = "weights";
  ASSERT_OK_AND_ASSIGN(const auto snapshot, fetch());
  EXPECT_EQ(snapshot, root_ / "snapshots/c0ffee");
  EXPECT_EQ(*read_file(root_ / "refs/main"), "c0ffee");
  EXPECT_EQ(*read_file(snapshot / "config.json"), "{}");
  EXPECT_EQ(std::filesystem::read_symlink(snapshot / "config.json").parent_path(), "../../blobs");
  EXPECT_FALSE(is_file(snapshot / "model.safetensors"));
  EXPECT_EQ(hub_.take_requests().front().path, "/owner/model/resolve/main/config.json");
}

TEST_F(HubTest, UsesAPreparedCacheWithoutARequest) {
  home_.write("hub/models--owner--model/refs/main", "abc");
  for (const char* file :
       {"config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"}) {
    home_.write(absl::StrCat("hub/models--owner--model/snapshots/abc/", file), "{}");
  }
  for (const ModelPart part : {ModelPart::kConfig, ModelPart::kTokenizer, ModelPart::kWeights}) {
    ASSERT_OK_AND_ASSIGN(const auto snapshot, fetch(part));
    EXPECT_EQ(snapshot, root_ / "snapshots/abc");
  }
  EXPECT_THAT(hub_.take_requests(), IsEmpty());
}

TEST_F(HubTest, FetchesTheTokenizerFilesThatExistAndRemembersTheRest) {
  files_["tokenizer.model"] = "pieces";
  files_["chat_template.jinja"] = "template";
  ASSERT_OK_AND_ASSIGN(const auto snapshot, fetch(ModelPart::kTokenizer));
  EXPECT_EQ(*read_file(snapshot / "chat_template.jinja"), "template");
  EXPECT_TRUE(is_file(root_ / ".no_exist/c0ffee/tokenizer.json"));
  EXPECT_THAT(hub_.take_requests().back().path, HasSubstr("/resolve/c0ffee/"));
  ASSERT_OK(fetch(ModelPart::kTokenizer));
  EXPECT_THAT(hub_.take_requests(), IsEmpty());
}

TEST_F(HubTest, FetchesEveryShard) {
  files_["model.safetensors.index.json"] = R"({"weight_map": {"a": "one", "b": "two"}})";
  files_["one"] = "1";
  files_["two"] = "2";
  ASSERT_OK_AND_ASSIGN(const auto snapshot, fetch(ModelPart::kWeights));
  EXPECT_EQ(*read_file(snapshot / "one") + *read_file(snapshot / "two"), "12");
  set("HF_HUB_OFFLINE", "1");
  ASSERT_OK(fetch(ModelPart::kWeights));
}

TEST_F(HubTest, ProcessesShareOneDownload) {
  std::thread other([] { ASSERT_OK(fetch()); });
  EXPECT_EQ(fetch().status(), absl::OkStatus());
  other.join();
  EXPECT_EQ(std::ranges::count(hub_.take_requests(), "GET", &Request::method), 1);
}

TEST_F(HubTest, FollowsARedirectWithoutPassingOnTheToken) {
  MockHub storage([](const Request&) { return Reply{.headers = "ETag: \"x\"\r\n", .body = "{}"}; });
  forced_ = {.code = 302,
             .headers =
                 "X-Repo-Commit: c0ffee\r\nX-Linked-ETag: \"sum\"\r\nX-Linked-Size: 2\r\n"
                 "Location: " +
                 storage.url() + "/blob\r\n",
             .body = "Found."};
  home_.write("token", "made_up\n");
  ASSERT_OK(fetch());
  EXPECT_EQ(*read_file(root_ / "blobs/sum"), "{}");
  EXPECT_THAT(hub_.take_requests().back().text, HasSubstr("Authorization: Bearer made_up\r\n"));
  EXPECT_THAT(storage.take_requests().back().text, Not(HasSubstr("made_up")));
}

TEST_F(HubTest, KeepsNothingOfABrokenDownload) {
  forced_ = {.headers = "X-Repo-Commit: c0ffee\r\nETag: e\r\n", .body = "{", .bytes_withheld = 1};
  EXPECT_THAT(refusal_message(fetch()), has_all("config.json", "try again"));
  EXPECT_TRUE(std::filesystem::is_empty(root_ / "blobs"));
  forced_.reset();
  ASSERT_OK(fetch());
}

TEST_F(HubTest, ExplainsEachAnswerOfTheServer) {
  const std::vector<std::pair<Reply, std::string>> cases = {
      {{.code = 401, .headers = "X-Error-Code: GatedRepo\r\n"}, "Accept its terms"},
      {{.code = 401, .headers = "X-Error-Code: RepoNotFound\r\n"}, "Check the spelling"},
      {{.code = 404}, "Check the spelling"},
      {{.code = 503}, "HTTP 503"},
      {{.body = "<html>"}, "HF_ENDPOINT"},
      {{.headers = "X-Repo-Commit: ../c\r\nETag: e\r\n"}, "HF_ENDPOINT"},
      {{.headers = "X-Repo-Commit: c\r\nETag: ../e\r\n"}, "HF_ENDPOINT"},
  };
  for (const auto& [reply, expected] : cases) {
    forced_ = reply;
    EXPECT_THAT(refusal_message(fetch()), has_all("owner/model", expected));
  }
}

TEST_F(HubTest, DownloadsPyTorchShardsIfThereAreNoSafetensors) {
  files_["pytorch_model.bin.index.json"] = R"({"weight_map": {"a": "1.bin", "b": "2.bin"}})";
  files_["1.bin"] = "one";
  files_["2.bin"] = "two";
  ASSERT_OK_AND_ASSIGN(const auto snapshot, fetch(ModelPart::kWeights));
  EXPECT_EQ(*read_file(snapshot / "1.bin") + *read_file(snapshot / "2.bin"), "onetwo");
  // Another program's cache may not say which files are absent.
  std::filesystem::remove_all(root_ / ".no_exist");
  hub_.take_requests();
  ASSERT_OK(fetch(ModelPart::kWeights));
  EXPECT_THAT(hub_.take_requests(), IsEmpty());
}

TEST_F(HubTest, PrefersSafetensors) {
  files_["model.safetensors"] = "weights";
  files_["pytorch_model.bin"] = "pickle";
  ASSERT_OK_AND_ASSIGN(const auto snapshot, fetch(ModelPart::kWeights));
  EXPECT_TRUE(is_file(snapshot / "model.safetensors"));
  EXPECT_FALSE(is_file(snapshot / "pytorch_model.bin"));
}

TEST_F(HubTest, ExplainsAMissingPart) {
  EXPECT_THAT(refusal_message(fetch(ModelPart::kWeights)),
              has_all("model.safetensors", "pytorch_model.bin"));
  EXPECT_THAT(refusal_message(fetch(ModelPart::kTokenizer)), has_all("tokenizer.json"));
}

TEST_F(HubTest, OfflineMeansNoRequest) {
  set("HF_HUB_OFFLINE", "true");
  EXPECT_THAT(refusal_message(fetch()), has_all("config.json", "HF_HUB_OFFLINE"));
  EXPECT_THAT(refusal_message(fetch_from_hub("../x", ModelPart::kConfig)), has_all("hub name"));
  EXPECT_THAT(hub_.take_requests(), IsEmpty());
}

}  // namespace
}  // namespace lockstep::testing
