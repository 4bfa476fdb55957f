// Runs an instruction on experts. It sorts the rank's tokens by expert, sends them to the peers
// that hold those, works through its own visitors in rounds, and adds up what comes home.
#pragma once

#include "runtime/transport/communication_stream.h"

namespace lockstep {

// See Device::prepare().
absl::Status prepare_experts(Device& device, const KernelCall& call, const RankGroup& peers);

// `stream` must be idle. The host waits for the tokens' choices, as they decide what is launched.
// `site` names the instruction in the transport's messages.
absl::Status run_experts(Device& device, CommunicationStream& stream, const KernelCall& call,
                         const RankGroup& peers, std::string_view site);

}  // namespace lockstep
