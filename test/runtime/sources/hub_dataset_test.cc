#include "runtime/sources/hub_dataset.h"

#include <map>
#include <string>

#include "runtime/io/file.h"
#include "runtime/job/model_source.h"
#include "test/runtime/data/stored_rows.h"
#include "test/runtime/io/hub_environment.h"
#include "test/runtime/io/mock_hub.h"

namespace lockstep::testing {
namespace {

using Reply = MockHub::Reply;
using Request = MockHub::Request;
using ::testing::IsEmpty;

class HubDatasetTest : public HubEnvironment {
 protected:
  HubDatasetTest() { set("HF_ENDPOINT", hub_.url()); }

  Reply answer(const Request& request) {
    if (!error_.empty()) {
      return {.code = 401, .headers = "X-Error-Code: " + error_ + "\r\n"};
    }
    if (request.path.starts_with("/api/datasets/owner/set/revision/")) {
      Json listing = {{"id", "owner/set"}, {"sha", commit_}};
      for (const auto& [name, bytes] : files_) {
        listing["siblings"].push_back({{"rfilename", name}});
      }
      return {.body = listing.dump()};
    }
    for (const auto& [name, bytes] : files_) {
      if (request.path == absl::StrCat("/datasets/owner/set/resolve/", commit_, "/", name)) {
        return {.headers = absl::StrCat("X-Repo-Commit: ", commit_, "\r\nETag: \"",
                                        std::hash<std::string>()(name), "\"\r\n"),
                .body = bytes};
      }
    }
    return {.code = 404};
  }

  absl::StatusOr<std::string> read(const std::string& keys = "", DataPart part = DataPart::kTrain) {
    return rows_of(source_of_job(home_, R"("dataset_name": "owner/set")" + keys, part));
  }

  const std::string commit_ = std::string(40, 'c');
  const std::string snapshot_ = "hub/datasets--owner--set/snapshots/" + commit_;
  std::map<std::string, std::string> files_ = {{"data/train-00000-of-00002.jsonl", "{\"n\":1}"},
                                               {"data/train-00001-of-00002.jsonl", "{\"n\":2}"},
                                               {"data/test-00000-of-00001.jsonl", "{\"n\":3}"}};
  std::string error_;
  MockHub hub_{[this](const Request& request) { return answer(request); }};
};

TEST_F(HubDatasetTest, DownloadsOneSplitAndThenNeedsNeitherTheHubNorPython) {
  EXPECT_EQ(shown(read()), "{'n':1} {'n':2}");
  EXPECT_FALSE(is_file(home_ / snapshot_ / "data/test-00000-of-00001.jsonl"));
  EXPECT_EQ(shown(read("", DataPart::kEvaluation)), "{'n':3}");
  hub_.take_requests();
  set("LOCKSTEP_PYTHON", home_ / "absent");
  EXPECT_EQ(shown(read()), "{'n':1} {'n':2}");
  EXPECT_THAT(hub_.take_requests(), IsEmpty());
}

TEST_F(HubDatasetTest, FollowsTheCardToParquet) {
  run_python(home_, R"(pq.write_table(pa.table({"text": ["a"]}), "rows.parquet"))");
  files_["en/rows.parquet"] = *read_file(home_ / "rows.parquet");
  files_["en/rows.tsv"] = "text\na\n";
  files_["README.md"] = "---\nconfigs:\n- config_name: en\n  data_dir: en\n---\n";
  EXPECT_EQ(shown(read()), "{'text':'a'}");
  home_.write("data/dataset_info.json", R"({"d": {"hf_hub_url": "owner/set", "subset": "en",
      "columns": {"prompt": "text", "response": "text"}}})");
  EXPECT_EQ(shown(rows_of(source_of_job(home_, R"("dataset": "d")"))),
            "{'instruction':'a','output':'a'}");
}

TEST_F(HubDatasetTest, OfflineUsesAnotherProgramsCacheOnlyIfTheSplitIsWhole) {
  set("HF_HUB_OFFLINE", "1");
  EXPECT_THAT(refusal_message(read()), has_all("owner/set", "HF_HUB_OFFLINE"));
  home_.write(snapshot_ + "/data/train-00000-of-00002.jsonl", "{\"n\":1}");
  EXPECT_THAT(refusal_message(read()), has_all("some shards"));
  home_.write(snapshot_ + "/data/train-00001-of-00002.jsonl", "{\"n\":2}");
  EXPECT_EQ(shown(read()), "{'n':1} {'n':2}");
  EXPECT_THAT(hub_.take_requests(), IsEmpty());
}

TEST_F(HubDatasetTest, ExplainsWhatTheHubWillNotGive) {
  error_ = "RepoNotFound";
  EXPECT_THAT(refusal_message(read()), has_all("owner/set", "no file or folder", "spelling"));
  error_ = "GatedRepo";
  EXPECT_THAT(refusal_message(read()), has_all("owner/set", "Accept its terms"));
  error_.clear();
  files_ = {{"set.py", "print()"}};
  EXPECT_THAT(refusal_message(read()), has_all("no data files", "never run"));
}

TEST_F(HubDatasetTest, AJobsRevisionIsTheModelsAlone) {
  home_.write("hub/models--owner--model/refs/v2", "abc");
  home_.write("hub/models--owner--model/snapshots/abc/config.json", "{}");
  const auto file = home_.write("job.json", R"({"model_name_or_path": "owner/model",
      "model_revision": "v2", "dataset_name": "owner/set"})");
  ASSERT_OK_AND_ASSIGN(const Job job, read_job(file, {}));
  ASSERT_OK_AND_ASSIGN(const auto folder, find_model(job, ModelPart::kConfig));
  EXPECT_EQ(folder.filename(), "abc");
  ASSERT_OK(find_rows(job, DataPart::kTrain));
  EXPECT_THAT(hub_.take_requests().back().path, ::testing::HasSubstr(commit_));
}

}  // namespace
}  // namespace lockstep::testing
