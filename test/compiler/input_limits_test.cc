// Input that would take hours or gigabytes is refused, as docs/limits.md says.
#include <zlib.h>

#include "runtime/io/file.h"
#include "test/compiler/job_fixture.h"

namespace lockstep::testing {
namespace {

// Sanitizers reserve terabytes of addresses.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
constexpr const char* kWithinCaps = R"(ulimit -t 120; exec "$@")";
#else
constexpr const char* kWithinCaps = R"(ulimit -t 20; ulimit -v 2000000; exec "$@")";
#endif

std::string repeated(const std::string& text, size_t count) {
  std::string all;
  for (size_t index = 0; index < count; ++index) {
    all += text;
  }
  return all;
}

class InputLimitsTest : public JobTest {
 protected:
  InputLimitsTest() {
    folder_.write("job.json", Json({{"model_name_or_path", source_path("examples/dpo/model")},
                                    {"task", "pretrain"},
                                    {"input_dir", "rows.jsonl"},
                                    {"split", "1,0,0"},
                                    {"max_seq_len", 8},
                                    {"max_steps", 1},
                                    {"threads", 1}})
                                  .dump());
    folder_.write("rows.jsonl", R"({"text": "enough for one row of tokens"})");
  }

  CommandResult capped(std::vector<std::string> arguments) {
    arguments.insert(arguments.begin(),
                     {"-c", kWithinCaps, "sh", "env", "LOCKSTEP_CACHE=", program_path("lockstep")});
    return command("/bin/sh", arguments);
  }

  std::string refusal_of(const std::vector<std::string>& arguments) {
    const CommandResult result = capped(arguments);
    EXPECT_EQ(result.status, 2) << result.error;
    return result.error;
  }

  std::string gzip(const std::string& text) {
    gzFile file = gzopen((folder_ / "packed").c_str(), "wb");
    gzwrite(file, text.data(), text.size());
    gzclose(file);
    return *read_file(folder_ / "packed");
  }

  // A file that unpacks to `start`, and then `text` again and again for 4 GB.
  std::string four_gigabytes(const std::string& name, const std::string& text,
                             const std::string& start = "") {
    const std::string member = gzip(repeated(text, (1 << 20) / text.size()));
    return folder_.write(name, gzip(start) + repeated(member, 4096));
  }

  std::string refusal_of_rows(const std::string& file) {
    return refusal_of({"prepare", "job.json", "--input_dir", file});
  }

  std::vector<std::string> compile_with_key(const std::string& key) {
    const Json plan = {{"mp_config", {{"parallelize_plan", {{key, "ColWiseParallel"}}}}}};
    return {"compile", "job.json", "-o", "plan", "--parallelize", plan.dump()};
  }

  std::string refusal_of_text(const std::string& text, const std::string& regex,
                              const std::string& behavior = "Isolated") {
    SortedJson definition = *read_sorted_json(source_path("examples/dpo/model/tokenizer.json"));
    const SortedJson split = {{"type", "Split"},
                              {"behavior", behavior},
                              {"invert", false},
                              {"pattern", {{"Regex", regex}}}};
    const SortedJson bytes = {{"type", "ByteLevel"},
                              {"add_prefix_space", false},
                              {"trim_offsets", false},
                              {"use_regex", false}};
    definition["pre_tokenizer"] = {{"type", "Sequence"}, {"pretokenizers", {split, bytes}}};
    folder_.write("tokenizer/tokenizer.json", definition.dump());
    folder_.write("tokenizer/tokenizer_config.json", R"({"eos_token": "<|endoftext|>"})");
    folder_.write("rows.jsonl", Json({{"text", text}}).dump());
    return refusal_of({"prepare", "job.json", "--tokenizer_name_or_path", "tokenizer"});
  }
};

TEST_F(InputLimitsTest, AKeyOfParallelizeThatBacktracks) {
  EXPECT_THAT(refusal_of(compile_with_key(R"((\w+\.?)+_prj)")), has_all("parallelize", "_prj"));
  EXPECT_THAT(refusal_of(compile_with_key(R"((\w+\.?)+\W)")),
              has_all("parallelize", "limit of 1 s"));
}

TEST_F(InputLimitsTest, KeysOfParallelizeKeepTheirSyntax) {
  const CommandResult result = capped(
      compile_with_key(R"(^(?=.*mlp)(?!.*down)\w+?\.layers\.[[:digit:]]{1,2}\.(?:\u006dlp).*$)"));
  EXPECT_EQ(result.status, 0) << result.error;
  EXPECT_THAT(refusal_of(compile_with_key("lm_hea")), has_all("matches no"));
  EXPECT_THAT(refusal_of(compile_with_key("lm_)(head")), has_all("not a regular expression"));
}

// No single match is slow enough to meet a limit of its own.
TEST_F(InputLimitsTest, ATokenizersPatternHasOneLimitForAWholeText) {
  const std::string word(24, 'a');
  for (const char* between : {" ", "<|endoftext|>"}) {
    EXPECT_THAT(refusal_of_text(repeated(word + between, 40'000), "(?:a|aa)+[bc]|."),
                has_all("rows.jsonl:1", "limit of 1 s"));
  }
  EXPECT_THAT(refusal_of_text(std::string(1'000'000, 'a'), "a*+[bc]|."),
              has_all("rows.jsonl:1", "limit of 1 s"));
}

// The look-ahead makes every version of the library go back.
TEST_F(InputLimitsTest, SoHasOneThatTheTokenizersLibraryRuns) {
  const std::string text = repeated(std::string(22, 'a') + " ", 2'000);
  EXPECT_THAT(refusal_of_text(text, "(?:a|aa)+(?=[bc])|.", "MergedWithNext"),
              has_all("tokenizer.json", "time limit"));
}

TEST_F(InputLimitsTest, GigabytesOfBlanks) {
  const std::string lines(60'000, '\n');
  EXPECT_THAT(refusal_of_rows(four_gigabytes("rows.jsonl.gz", lines)), has_all("16 MiB"));
  EXPECT_THAT(refusal_of_rows(four_gigabytes("rows.jsonl.gz", R"({"text": "a"})" + lines)),
              has_all("16 MiB"));
  EXPECT_THAT(refusal_of_rows(four_gigabytes("rows.txt.gz", repeated("\u3000", 99) + "\n")),
              has_all("16 MiB"));
  EXPECT_THAT(refusal_of_rows(four_gigabytes("rows.txt.gz", "\xef\xbb\xbf")),
              has_all("byte-order marks"));
}

TEST_F(InputLimitsTest, GigabytesOfEmptyRows) {
  EXPECT_THAT(refusal_of_rows(four_gigabytes("rows.jsonl.gz", "{\"text\": \"\"}\n")),
              has_all("rows.jsonl.gz:100001", "empty rows"));
  EXPECT_THAT(
      refusal_of_rows(four_gigabytes("rows.csv.gz", std::string(999, ' ') + "\n", "text\n")),
      has_all("rows.csv.gz", "32 MiB"));
}

TEST_F(InputLimitsTest, GzipThatUnpacksToNothing) {
  for (const std::string& nothing : {gzip(""), std::string(20, '\0')}) {
    const std::string file = folder_.write("rows.jsonl.gz", gzip("") + repeated(nothing, 900'000));
    EXPECT_THAT(refusal_of_rows(file), has_all("16 MiB", "next to nothing"));
  }
}

TEST_F(InputLimitsTest, AHugeJob) {
  EXPECT_THAT(refusal_of({"prepare", four_gigabytes("job.yaml", "# a comment\n")}),
              has_all("job.yaml", "4 MiB"));
  EXPECT_THAT(refusal_of({"prepare", "/dev/zero"}), has_all("0x00"));
  std::string wide = "{";
  for (int key = 0; key < 300'000; ++key) {
    absl::StrAppend(&wide, "\"", key, "\":0,");
  }
  folder_.write("wide/config.json", wide + R"("last":0})");
  EXPECT_THAT(refusal_of({"prepare", "wide/config.json"}), has_all("2000 keys"));
  EXPECT_THAT(refusal_of({"prepare", "job.json", "--model_name_or_path", "wide"}),
              has_all("config.json", "10000 keys"));
}

}  // namespace
}  // namespace lockstep::testing
