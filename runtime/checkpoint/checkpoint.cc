#include "runtime/checkpoint/checkpoint.h"

#include <mutex>

#include "runtime/checkpoint/checkpoint_folder.h"
#include "runtime/checkpoint/identity.h"
#include "runtime/io/descriptor.h"
#include "runtime/io/file.h"
#include "runtime/transport/processes.h"
#include "runtime/weights/carried_files.h"
#include "runtime/weights/saved_model.h"
#include "runtime/weights/stored_tensors.h"
#include "runtime/weights/weights.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

struct TensorFile {
  const char* name;
  StateRole role;
};

std::array<TensorFile, 3> files_of(const Program& program) {
  return {{{saved_weights_file(program), StateRole::kParameter},
           {"first_moment/model.safetensors", StateRole::kFirstMoment},
           {"second_moment/model.safetensors", StateRole::kSecondMoment}}};
}

// Unless it is an adapter, the model's file has the frozen weights too, so that other tools can
// load it. A resumed run takes those from its starting weights.
StoredTensors tensors_in(const TensorFile& file, const Program& program) {
  return file.role == StateRole::kParameter ? saved_tensors(program)
                                            : StoredTensors(program, program.weights);
}

// Whether tensors of the role `held` are filled from the file of `stored`.
bool is_stored_as(StateRole stored, StateRole held) {
  return held == stored || (held == StateRole::kRounded && stored == StateRole::kParameter);
}

absl::Status write_tensors(const StoredTensors& tensors, Cluster& cluster, StateRole role,
                           const fs::path& file) {
  Processes& processes = Processes::current();
  std::unique_ptr<WeightWriter> writer;
  const auto create = [&]() -> absl::StatusOr<std::string> {
    std::error_code ignored;  // Creating the file reports it.
    fs::create_directories(file.parent_path(), ignored);
    ASSIGN_OR_RETURN(writer, WeightWriter::create(file, tensors.shapes()));
    return writer->temporary().filename().string();
  };
  ASSIGN_OR_RETURN(const std::vector<std::string> names,
                   processes.share(processes.index() == 0 ? create() : std::string()));
  RETURN_IF_ERROR(cluster.on_every_rank([&](Rank& rank) -> absl::Status {
    if (processes.index() > 0) {
      ASSIGN_OR_RETURN(writer, WeightWriter::join(file.parent_path() / names.front(),
                                                  tensors.shapes(), ElementType::kFloat32));
    }
    RETURN_IF_ERROR(read_owned_shards(rank, tensors, role,
                                      [&](const std::string& name, const ShardPiece& piece) {
                                        return tensors.write(*writer, name, piece);
                                      }));
    return processes.index() > 0 ? writer->commit() : absl::OkStatus();
  }));
  return processes.on_first([&] { return writer->commit(); });
}

absl::Status write_files(const Program& program, Cluster& cluster, RunState& state,
                         const fs::path& folder, const fs::path& final_name) {
  for (const TensorFile& file : files_of(program)) {
    RETURN_IF_ERROR(
        write_tensors(tensors_in(file, program), cluster, file.role, folder / file.name));
    ASSIGN_OR_RETURN(state.digests[file.name], digest_tensors(cluster, file.role));
  }
  return Processes::current().on_first([&]() -> absl::Status {
    RETURN_IF_ERROR(write_saved_config(program, folder, ElementType::kFloat32));
    const Json config = completed_config(program.job, program.model_config);
    RETURN_IF_ERROR(carried_files_in(final_name.parent_path(), config).copy_to(folder));
    RETURN_IF_ERROR(write_file(folder / kStateFile, to_text(state)));
    std::error_code error;
    fs::rename(folder, final_name, error);
    flush_to_disk(final_name.parent_path());
    return error ? failure(final_name.string(), ": cannot be made: ", error.message(), ".")
                 : absl::OkStatus();
  });
}

// What one process finds wrong, all must act on. An empty text means nothing.
absl::StatusOr<std::string> first_problem(const absl::Status& own) {
  const std::string message(Processes::attribute(own, Processes::current().index()).message());
  ASSIGN_OR_RETURN(const std::vector<std::string> all,
                   Processes::current().share(message.substr(0, message.find(".\n"))));
  const auto found =
      std::ranges::find_if(all, [](const std::string& text) { return !text.empty(); });
  return found == all.end() ? "" : *found;
}

// Returns the problem, if there is one.
absl::StatusOr<std::string> check_loaded(Cluster& cluster, StateRole role, const fs::path& path,
                                         const Digests& expected) {
  ASSIGN_OR_RETURN(const Digests found, digest_tensors(cluster, role));
  absl::Status problem;
  for (const auto& [name, digest] : found) {
    if (const auto stored = expected.find(name);
        stored == expected.end() || stored->second != digest) {
      problem.Update(failure(path.string(), ": ", name, " does not match its checksum"));
    }
  }
  for (const StateRole held : {role, StateRole::kRounded}) {
    ASSIGN_OR_RETURN(const std::string unequal,
                     is_stored_as(role, held) ? find_unequal_copy(cluster, held) : "");
    problem.Update(unequal.empty() ? absl::OkStatus() : failure(path.string(), ": ", unequal));
  }
  return first_problem(problem);
}

// Returns the problem, if there is one.
absl::StatusOr<std::string> load_tensors(const StoredTensors& tensors, Cluster& cluster,
                                         const TensorFile& file, const fs::path& checkpoint,
                                         const Digests& expected) {
  const fs::path path = checkpoint / file.name;
  const absl::StatusOr<WeightReader> reader = path.filename() == kAdapterWeightsFile
                                                  ? WeightReader::open_file(path)
                                                  : WeightReader::open(path.parent_path());
  const absl::Status opened =
      reader.ok() ? check_tensors(tensors, path.parent_path(), *reader, {}) : reader.status();
  absl::Status problem = opened;
  std::mutex problem_mutex;
  RETURN_IF_ERROR(cluster.on_every_rank([&](Rank& rank) {
    const auto has_role = [&](const StateTensor& tensor) {
      return is_stored_as(file.role, tensor.role);
    };
    const absl::Status own =
        opened.ok() ? fill_tensors(rank, has_role,
                                   [&](const StateTensor& tensor, const ShardPiece& piece) {
                                     return tensors.read(*reader, tensor.name, piece);
                                   })
                    : opened;
    const std::lock_guard lock(problem_mutex);
    problem.Update(own);
    return absl::OkStatus();
  }));
  // Before the checksums, which what a rank failed to read would not match on any process.
  if (absl::StatusOr<std::string> unread = first_problem(problem);
      !unread.ok() || !unread->empty()) {
    return unread;
  }
  return check_loaded(cluster, file.role, path, expected);
}

// Returns the problem, if there is one.
absl::StatusOr<std::string> try_to_load(const Program& program, Cluster& cluster,
                                        const RunState& expected, LoadedCheckpoint& loaded) {
  absl::StatusOr<RunState> state = read_run_state(loaded.path);
  if (absl::IsInvalidArgument(state.status())) {
    return state.status();
  }
  ASSIGN_OR_RETURN(std::string problem, first_problem(state.status()));
  if (!problem.empty()) {
    return problem;
  }
  loaded.state = *std::move(state);
  RETURN_IF_ERROR(check_can_resume(program.job, expected, loaded.state, loaded.path));
  for (const TensorFile& file : files_of(program)) {
    ASSIGN_OR_RETURN(problem, load_tensors(tensors_in(file, program), cluster, file, loaded.path,
                                           loaded.state.digests[file.name]));
    if (!problem.empty()) {
      break;
    }
  }
  return problem;
}

}  // namespace

absl::Status save_checkpoint(const Program& program, Cluster& cluster, RunState state,
                             const fs::path& checkpoint) {
  const absl::Status status =
      write_files(program, cluster, state, incomplete_path(checkpoint), checkpoint);
  if (!status.ok() && Processes::current().index() == 0) {
    std::error_code ignored;
    fs::remove_all(incomplete_path(checkpoint), ignored);
  }
  return status.ok()
             ? status
             : failure("step ", state.step,
                       ": no checkpoint was saved, and earlier ones are kept. ", status.message(),
                       Processes::current().count() > 1 ? " All hosts must share output_dir." : "");
}

absl::StatusOr<LoadedCheckpoint> load_checkpoint(const Program& program, Cluster& cluster,
                                                 const std::vector<fs::path>& candidates,
                                                 const RunState& expected, std::ostream& log) {
  std::string problems;
  for (const fs::path& path : candidates) {
    LoadedCheckpoint loaded = {path, {}};
    ASSIGN_OR_RETURN(const std::string problem, try_to_load(program, cluster, expected, loaded));
    if (problem.empty()) {
      log << problems;
      return loaded;
    }
    absl::StrAppend(&problems, path.string(), " is damaged: ", problem, ".\n");
  }
  return refusal(problems, "  Restore it, or start anew with resume_from_checkpoint false.");
}

}  // namespace lockstep
