// A strip is loaded, computed and stored in turn, so left alone the arithmetic and the memory would
// each wait for the other. This asks for the next strip's cache lines between the steps.
#pragma once

#include <algorithm>

#include "runtime/device/rowwise_call.h"

namespace lockstep::cpu {

struct Strip {
  int64_t token;  // Counted through all rows, dead tokens included.
  int64_t first_group;
  int64_t groups;
};

class StripPrefetcher {
 public:
  // advance() will be called `steps` times for each strip.
  StripPrefetcher(const RowwiseCall& call, int64_t steps)
      : groups_(call.groups), steps_(std::max<int64_t>(steps, 1)) {
    for (size_t index = 0; index < call.inputs.size(); ++index) {
      if (call.expression.nodes[index].op == rowwise::Op::kToken) {
        add(call.inputs[index]);
      }
    }
    for (const TensorView& result : call.results) {
      add(result);
    }
  }

  void aim_after(const Strip& strip) {
    const int64_t first = strip.token * groups_ + strip.first_group + strip.groups;
    for (Stream& stream : streams_) {
      const int64_t bytes = strip.groups * stream.group_bytes;
      stream.next = first * stream.group_bytes;
      stream.end = std::min(stream.next + bytes, stream.bytes);
      stream.at_once = bytes / steps_ + kLineBytes;
    }
  }

  void advance() {
    for (Stream& stream : streams_) {
      const int64_t end = std::min(stream.next + stream.at_once, stream.end);
      for (; stream.next < end; stream.next += kLineBytes) {
        __builtin_prefetch(stream.data + stream.next, 0, 2);
      }
    }
  }

 private:
  static constexpr int64_t kLineBytes = 64;

  // One tensor, in which strips follow each other.
  struct Stream {
    const std::byte* data;
    int64_t bytes;
    int64_t group_bytes;
    int64_t next = 0;
    int64_t end = 0;
    int64_t at_once = 0;
  };

  void add(const TensorView& view) {
    streams_.push_back(
        {view.data, view.bytes(), view.width() / groups_ * element_bytes(view.type)});
  }

  const int64_t groups_;
  const int64_t steps_;
  std::vector<Stream> streams_;
};

}  // namespace lockstep::cpu
