#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace lockstep::testing {

using ZipEntries = std::map<std::string, std::string>;

struct ZipOptions {
  bool is_zip64 = false;  // Every size and offset is then written as those over 4 GB are.
  uint64_t method = 0;    // Only a label: nothing is compressed.
};

// The lowest `size` bytes of `value`, of at most 8.
inline std::string bytes_of_number(uint64_t value, size_t size) {
  return {reinterpret_cast<const char*>(&value), size};
}

// A zip file, with zeros for its versions, dates and checksums.
inline std::string make_zip(const ZipEntries& entries, const ZipOptions& options = {}) {
  const auto zeros = [](size_t count) { return std::string(count, '\0'); };
  const auto two = [](uint64_t value) { return bytes_of_number(value, 2); };
  const auto four = [&](uint64_t value) {
    return bytes_of_number(options.is_zip64 ? -1 : value, 4);
  };
  const auto eight = [](uint64_t value) { return bytes_of_number(value, 8); };
  std::string body;
  std::string directory;
  for (const auto& [name, contents] : entries) {
    const size_t size = contents.size();
    const std::string extra =
        options.is_zip64 ? two(1) + two(24) + eight(size) + eight(size) + eight(body.size()) : "";
    const std::string common = zeros(4) + two(options.method) + zeros(8) + four(size) + four(size) +
                               two(name.size()) + two(extra.size());
    directory.append("PK\1\2" + zeros(2)).append(common).append(zeros(10) + four(body.size()));
    directory.append(name).append(extra);
    body.append("PK\3\4").append(common).append(name).append(extra).append(contents);
  }
  std::string zip = body + directory;
  if (options.is_zip64) {
    const std::string locator = "PK\6\7" + zeros(4) + eight(zip.size()) + bytes_of_number(1, 4);
    zip += "PK\6\6" + eight(44) + zeros(12) + eight(entries.size()) + eight(entries.size()) +
           eight(directory.size()) + eight(body.size()) + locator;
  }
  return zip + "PK\5\6" + zeros(4) + two(entries.size()) + two(entries.size()) +
         four(directory.size()) + four(body.size()) + zeros(2);
}

}  // namespace lockstep::testing
