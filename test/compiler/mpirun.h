#pragma once

#include <string>
#include <vector>

#include "absl/strings/str_cat.h"

namespace lockstep::testing {

// For mpirun to start the command `words` that many times on this host.
inline std::vector<std::string> mpirun_arguments(int processes,
                                                 const std::vector<std::string>& words) {
  // What Open MPI needs in a container. Its own traffic stays on the loopback interface.
  std::vector<std::string> arguments = {"--allow-run-as-root",
                                        "--oversubscribe",
                                        "--bind-to",
                                        "none",
                                        "--timeout",
                                        "300",
                                        "--mca",
                                        "btl",
                                        "self,vader",
                                        "--mca",
                                        "btl_vader_single_copy_mechanism",
                                        "none",
                                        "--mca",
                                        "oob_tcp_if_include",
                                        "lo",
                                        "-n",
                                        absl::StrCat(processes)};
  arguments.insert(arguments.end(), words.begin(), words.end());
  return arguments;
}

}  // namespace lockstep::testing
