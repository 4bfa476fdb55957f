#include "runtime/io/hub.h"

#include <algorithm>
#include <functional>
#include <map>
#include <optional>

#include "absl/strings/match.h"

#include "runtime/io/file.h"
#include "runtime/io/hub_cache.h"
#include "test/runtime/io/hub_environment.h"
#include "test/runtime/io/mock_hub.h"
#include "test/support/status_matchers.h"

namespace lockstep::testing {
namespace {

using Reply = MockHub::Reply;
using Request = MockHub::Request;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

class HubTest : public HubEnvironment {
 protected:
  HubTest() { set("HF_ENDPOINT", hub_.url() + "/"); }

  Reply answer(const Request& request) {
    const std::string file = std::filesystem::path(request.path).filename();
    if (std::optional<Reply> reply = special_ ? special_(request) : std::nullopt) {
      return *reply;
    }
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

  std::filesystem::path root_ = home_ / "hub/models--owner--model";
  std::map<std::string, std::string> files_ = {{"config.json", "{}"}};
  std::optional<Reply> forced_;
  std::function<std::optional<Reply>(const Request&)> special_;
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
  files_["tool_use.jinja"] = "tools";
  ASSERT_OK_AND_ASSIGN(const auto snapshot, fetch(ModelPart::kTokenizer));
  EXPECT_EQ(*read_file(snapshot / "chat_template.jinja"), "template");
  EXPECT_TRUE(is_file(snapshot / "additional_chat_templates/tool_use.jinja"));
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

TEST_F(HubTest, ShowsNothingOfABrokenDownload) {
  forced_ = {.headers = "X-Repo-Commit: c0ffee\r\nETag: e\r\n", .body = "{", .bytes_withheld = 1};
  EXPECT_THAT(refusal_message(fetch()), has_all("config.json", "try again"));
  EXPECT_FALSE(is_file(root_ / "blobs/e"));
  EXPECT_FALSE(is_file(root_ / "snapshots/c0ffee/config.json"));
  forced_.reset();
  ASSERT_OK(fetch());
}

// The SHA-256 of "abc".
constexpr const char* kHash = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";

Reply large_file(const std::string& body) {
  return {.headers = absl::StrCat("X-Repo-Commit: c0ffee\r\nETag: ", kHash, "\r\n"), .body = body};
}

Reply redirect_to(const MockHub& storage, const std::string& headers) {
  return {.code = 302, .headers = absl::StrCat(headers, "Location: ", storage.url(), "/blob\r\n")};
}

// What a server that knows ranges answers for "abc".
std::optional<Reply> answer_range(const Request& request) {
  if (!absl::StrContains(request.text, "Range: bytes=1-\r\n")) {
    return std::nullopt;
  }
  return Reply{.code = 206, .headers = "Content-Range: bytes 1-2/3\r\n", .body = "bc"};
}

TEST_F(HubTest, AsksStorageOnlyWithGet) {
  MockHub storage([](const Request& request) {
    return request.method == "GET" ? Reply{.body = "{}"} : Reply{.code = 403};
  });
  forced_ = redirect_to(storage, "X-Repo-Commit: c0ffee\r\nX-Linked-ETag: sum\r\n");
  ASSERT_OK(fetch());
  EXPECT_EQ(*read_file(root_ / "blobs/sum"), "{}");
}

TEST_F(HubTest, DoesNotTakeA404OfStorageForAnAbsentFile) {
  MockHub storage([](const Request&) { return Reply{.code = 404}; });
  home_.write("hub/models--owner--model/refs/main", "c0ffee");
  set("HF_TOKEN", "made_up");
  for (const char* headers : {"X-Repo-Commit: c0ffee\r\nX-Linked-ETag: sum\r\n", ""}) {
    forced_ = redirect_to(storage, headers);
    EXPECT_THAT(refusal_message(fetch()), has_all("config.json", "HTTP 404"));
    EXPECT_FALSE(std::filesystem::exists(root_ / ".no_exist"));
    EXPECT_THAT(storage.take_requests().back().text, Not(HasSubstr("made_up")));
  }
}

TEST_F(HubTest, FollowsARenamedModelWithTheToken) {
  special_ = [](const Request& request) -> std::optional<Reply> {
    if (request.path.starts_with("/owner/")) {
      return Reply{.code = 307, .headers = "Location: /new/model/resolve/main/config.json\r\n"};
    }
    return absl::StrContains(request.text, "made_up") ? std::nullopt
                                                      : std::optional(Reply{.code = 401});
  };
  set("HF_TOKEN", "made_up");
  ASSERT_OK_AND_ASSIGN(const auto snapshot, fetch());
  EXPECT_EQ(*read_file(snapshot / "config.json"), "{}");
}

TEST_F(HubTest, TriesABusyServerAgain) {
  special_ = [count = 0](const Request&) mutable {
    const Reply busy = {.code = 429, .headers = "Retry-After: 0\r\n"};
    return count++ % 2 == 0 ? std::optional(busy) : std::nullopt;
  };
  ASSERT_OK(fetch());
  EXPECT_EQ(hub_.take_requests().size(), 4);
}

TEST_F(HubTest, WaitsAsTheHubsLimitSaysAndAsOftenAsItsOwnClient) {
  special_ = [count = 0](const Request&) mutable {
    const Reply busy = {.code = 429, .headers = "RateLimit: \"resolvers\";r=0;t=0\r\n"};
    return count++ < 6 ? std::optional(busy) : std::nullopt;
  };
  ::testing::internal::CaptureStderr();
  const absl::Status status = fetch().status();
  EXPECT_THAT(::testing::internal::GetCapturedStderr(), HasSubstr("again in 0 s"));
  ASSERT_OK(status);
}

TEST_F(HubTest, AFailedDownloadLeavesNothingThatMisleadsOtherPrograms) {
  forced_ = large_file("abd");
  EXPECT_FALSE(fetch().ok());
  EXPECT_TRUE(std::filesystem::is_directory(root_ / "snapshots/c0ffee"));
  EXPECT_TRUE(std::filesystem::is_empty(root_ / "blobs"));
  // As from a proxy.
  forced_ = {.code = 404};
  EXPECT_FALSE(fetch().ok());
  EXPECT_FALSE(std::filesystem::exists(root_ / ".no_exist"));
}

TEST_F(HubTest, GoesOnWhereAConnectionBroke) {
  forced_ = large_file("a");
  forced_->bytes_withheld = 2;
  special_ = answer_range;
  ASSERT_OK_AND_ASSIGN(const auto snapshot, fetch());
  EXPECT_EQ(*read_file(snapshot / "config.json"), "abc");
}

TEST_F(HubTest, FinishesOrReplacesWhatAnEarlierRunLeft) {
  forced_ = large_file("abc");
  special_ = answer_range;
  // Sound; damaged; at a place where this server cannot start; too long.
  for (const auto& [left, gets] : {std::pair{"a", 1}, {"x", 2}, {"ab", 2}, {"abcd", 2}}) {
    std::filesystem::remove_all(root_);
    home_.write(absl::StrCat("hub/models--owner--model/blobs/", kHash, ".incomplete"), left);
    ASSERT_OK_AND_ASSIGN(const auto snapshot, fetch());
    EXPECT_EQ(*read_file(snapshot / "config.json"), "abc");
    EXPECT_EQ(std::distance(std::filesystem::directory_iterator(root_ / "blobs"), {}), 1);
    EXPECT_EQ(std::ranges::count(hub_.take_requests(), "GET", &Request::method), gets) << left;
  }
}

TEST_F(HubTest, RefusesBytesWithAnotherHash) {
  forced_ = large_file("abd");
  EXPECT_THAT(refusal_message(fetch()), has_all("config.json", "SHA-256", kHash));
  EXPECT_FALSE(is_file(root_ / "blobs" / kHash));
}

TEST_F(HubTest, KeepsTheTokenBackIfToldTo) {
  set("HF_TOKEN", "made_up");
  home_.write("token", "made_up");
  set("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1");
  ASSERT_OK(fetch());
  EXPECT_THAT(hub_.take_requests().back().text, Not(HasSubstr("made_up")));
}

TEST_F(HubTest, FetchesANamedRevision) {
  const auto fetch_at = [](const std::string& revision) {
    return fetch_from_hub("owner/model", ModelPart::kConfig, revision);
  };
  ASSERT_OK(fetch_at("refs/pr/1"));
  EXPECT_EQ(hub_.take_requests().front().path, "/owner/model/resolve/refs%2Fpr%2F1/config.json");
  EXPECT_EQ(*read_file(root_ / "refs/refs/pr/1"), "c0ffee");
  EXPECT_FALSE(is_file(root_ / "refs/main"));
  const std::string commit(40, 'a');
  EXPECT_EQ(fetch_at(commit).value_or(""), root_ / "snapshots" / commit);
  EXPECT_THAT(refusal_message(fetch_at("../x")), has_all("cannot be a revision"));
  forced_ = {.code = 404, .headers = "X-Error-Code: RevisionNotFound\r\n"};
  EXPECT_THAT(refusal_message(fetch_at("v9")), has_all("no revision \"v9\""));
}

TEST_F(HubTest, ExplainsEachAnswerOfTheServer) {
  const std::vector<std::pair<Reply, std::string>> cases = {
      {{.code = 401, .headers = "X-Error-Code: GatedRepo\r\n"}, "Accept its terms"},
      {{.code = 401, .headers = "X-Error-Code: RepoNotFound\r\n"}, "Check the spelling"},
      {{.code = 404}, "Check the spelling"},
      {{.code = 503, .headers = "Retry-After: 0\r\n"}, "HTTP 503"},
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
