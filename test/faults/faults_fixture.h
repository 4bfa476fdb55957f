// Runs the real commands on a job so small that a test can afford many starts.
#pragma once

#include <fstream>
#include <thread>

#include "runtime/checkpoint/checkpoint_folder.h"
#include "runtime/io/file.h"
#include "test/compiler/job_fixture.h"
#include "test/compiler/mpirun.h"

namespace lockstep::testing {

using Words = std::vector<std::string>;

inline Words operator+(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

class FaultsFixture : public JobTest {
 protected:
  // Leaves job.json, with its model in `model` and twelve rows in rows.jsonl. Row N
  // starts with token N.
  void SetUp() override {
    std::string rows;
    for (int row = 1; row <= 12; ++row) {
      const std::vector ids = {row, 20, 30 + row, 40, 50, 60};
      rows += Json{{"input_ids", ids}, {"labels", ids}}.dump() + "\n";
    }
    const Json data = {{"task", "sft"},
                       {"train_dataset_path", folder_.write("rows.jsonl", rows).string()},
                       {"max_seq_len", 16},
                       {"max_steps", 1}};
    ASSERT_OK(train_into("model", small_job({{"vocab_size", 512}, {"rms_norm_eps", 1e-36}}), data));
    job_ = folder_.write("job.json", with(data, {{"model_name_or_path", "model"},
                                                 {"output_dir", "out"},
                                                 {"global_batch_size", 4},
                                                 {"dataloader_shuffle", false},
                                                 {"threads", 1},
                                                 {"max_steps", 3}})
                                         .dump());
  }

  void compile_plan(const Words& keys) {
    const CommandResult result =
        command("lockstep", Words{"compile", "job.json", "-o", "job.plan"} + keys);
    ASSERT_EQ(result.status, 0) << result.error;
  }

  // In the script, $0 is `lockstep` and $1 is `lockstep-run`.
  pid_t launch_script(const std::string& script) {
    return launch("/bin/sh",
                  {"-c", script, program_path("lockstep"), program_path("lockstep-run")});
  }

  // A variable for `env`, which loads one of this folder's libraries.
  static std::string preload(const std::string& library) {
    return "LD_PRELOAD=" + program_path("../test/lib" + library + ".so");
  }

  // Gives up after two minutes.
  void wait_for_text(const std::string& name, const std::string& text) {
    const auto is_there = [&] {
      return read_file(folder_ / name).value_or("").find(text) != std::string::npos;
    };
    for (int tries = 0; tries < 12000 && !is_there(); ++tries) {
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    EXPECT_TRUE(is_there()) << name << " lacks " << text;
  }

  void overwrite(const std::string& name, int64_t offset, const std::string& bytes) {
    std::fstream file(folder_ / name, std::ios::in | std::ios::out | std::ios::binary);
    EXPECT_TRUE(file.seekp(offset) << bytes << std::flush) << name;
  }

  void expect_last_step_is_saved() {
    EXPECT_THAT(list_checkpoints(folder_ / "out"),
                ::testing::ElementsAre(read_lines(folder_ / "out/metrics.jsonl").size()));
  }

  std::filesystem::path job_;
};

}  // namespace lockstep::testing
