#include "runtime/python/worker.h"

#include <array>
#include <cerrno>
#include <chrono>
#include <cmath>
#include <csignal>
#include <optional>
#include <string_view>
#include <vector>

#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/installation.h"
#include "runtime/io/descriptor.h"

namespace lockstep {
namespace {

// Our modules take the place of the working directory, whose files must not be imported.
constexpr char kProgram[] =
    "import sys; sys.path[:] = [sys.argv[1], *filter(None, sys.path)]\n"
    "from lockstep_worker.serving import serve; serve(sys.argv[2])";

constexpr char kOtherWays[] =
    "\n  Set LOCKSTEP_PYTHON to a Python that has Lockstep's dependencies. Or use `lockstep "
    "prepare JOB -o FILE` for data, and `lockstep compile` for a model, on a machine that has one.";

// Returns an errno, or zero. The calls travel on the process's standard input.
int spawn(std::vector<std::string> words, int socket, pid_t& process) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (std::string& word : words) {
    pointers.push_back(word.data());
  }
  pointers.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, socket, STDIN_FILENO);
  // What a library prints must not mix with a command's result.
  posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
  const int error =
      posix_spawnp(&process, pointers[0], &actions, nullptr, pointers.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  return error;
}

bool send_all(int socket, std::string_view text) {
  while (!text.empty()) {
    const ssize_t sent = send(socket, text.data(), text.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) {
      return false;
    }
    text.remove_prefix(std::max<ssize_t>(sent, 0));
  }
  return true;
}

std::optional<std::string> receive_line(int socket) {
  std::string line;
  std::vector<char> buffer(1 << 16);
  while (!line.ends_with('\n')) {
    const ssize_t count = recv(socket, buffer.data(), buffer.size(), 0);
    if (count > 0) {
      line.append(buffer.data(), count);
    } else if (count == 0 || errno != EINTR) {
      return std::nullopt;
    }
  }
  return line;
}

// False if nothing has come by then.
bool wait_for_answer(int socket, double seconds) {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point start = Clock::now();
  double left = seconds;
  while (left > 0) {
    pollfd request = {.fd = socket, .events = POLLIN, .revents = 0};
    if (poll(&request, 1, static_cast<int>(std::min(left, 60.0) * 1000) + 1) > 0) {
      return true;
    }
    left = seconds - std::chrono::duration<double>(Clock::now() - start).count();
  }
  return false;
}

int wait_for(pid_t process) {
  int status = 0;
  while (waitpid(process, &status, 0) < 0 && errno == EINTR) {
  }
  return status;
}

}  // namespace

absl::StatusOr<std::unique_ptr<PythonWorker>> PythonWorker::start(const std::string& module,
                                                                  const std::string& need) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return failure(need, " needs Python, which cannot be reached: ", system_error_text(), ".");
  }
  pid_t process = 0;
  const int error =
      spawn({python_program(), "-c", kProgram, python_modules_folder(), module}, ends[1], process);
  close(ends[1]);
  if (error != 0) {
    close(ends[0]);
    return refusal(need, " needs Python, but ", excerpt(python_program()),
                   " cannot be started: ", std::generic_category().message(error), ".", kOtherWays);
  }
  return std::unique_ptr<PythonWorker>(new PythonWorker(need, process, ends[0]));
}

PythonWorker::~PythonWorker() {
  close(socket_);
  if (process_ != 0) {
    wait_for(process_);
  }
}

absl::StatusOr<Json> PythonWorker::call(const std::string& function, Json arguments) {
  return call(function, std::move(arguments), INFINITY);
}

absl::StatusOr<Json> PythonWorker::call(const std::string& function, Json arguments,
                                        double seconds) {
  const Json request = {{"function", function}, {"arguments", std::move(arguments)}};
  const std::string text = request.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
  const bool is_sent = send_all(socket_, text);
  if (is_sent && process_ != 0 && !wait_for_answer(socket_, seconds)) {
    kill(process_, SIGKILL);
    wait_for(std::exchange(process_, 0));
    return absl::DeadlineExceededError(absl::StrCat(need_, " gave no answer in ", seconds, " s."));
  }
  const std::optional<std::string> line = is_sent ? receive_line(socket_) : std::nullopt;
  if (!line) {
    return explain_its_end();
  }
  Json answer = Json::parse(*line, nullptr, /*allow_exceptions=*/false);
  if (answer.contains("result")) {
    return std::move(answer["result"]);
  }
  if (const Json& message = member(answer, "refusal"); message.is_string()) {
    return refusal(message.get<std::string>());
  }
  if (const Json& package = member(answer, "missing"); package.is_string()) {
    return refusal(need_, " needs the package ", package.get<std::string>(), ", which ",
                   python_program(), " lacks.\n  Install it there with pip.", kOtherWays);
  }
  const Json& error = member(answer, "failure");
  return failure(need_, " failed in Python: ",
                 error.is_string() ? error.get<std::string>() : "its answer is not JSON");
}

absl::Status PythonWorker::explain_its_end() {
  const int status = process_ == 0 ? 0 : wait_for(std::exchange(process_, 0));
  if (!WIFSIGNALED(status)) {
    return refusal(need_, " needs Python, but ", excerpt(python_program()),
                   " ended without an answer, with status ", WEXITSTATUS(status), ".", kOtherWays);
  }
  // A worker sets this timer for work that a user's file defines.
  if (WTERMSIG(status) == SIGPROF) {
    return refusal(need_, " ran past its time limit.\n  Look for a computation without end.");
  }
  return failure(need_, " was ended by signal ", WTERMSIG(status), ".");
}

}  // namespace lockstep
