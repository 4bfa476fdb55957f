#pragma once

#include <functional>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

namespace lockstep::testing {

// An HTTP server on a free loopback port.
class MockHub {
 public:
  struct Request {
    std::string method;
    std::string path;
    std::string text;  // With the headers.
  };

  struct Reply {
    int code = 200;
    std::string headers;  // Each ends in CRLF.
    std::string body;
    size_t bytes_withheld = 0;  // Promised, but never sent.
  };

  explicit MockHub(std::function<Reply(const Request&)> answer);
  MockHub(const MockHub&) = delete;
  MockHub& operator=(const MockHub&) = delete;
  ~MockHub();

  const std::string& url() const { return url_; }

  // The requests since the last call.
  std::vector<Request> take_requests();

 private:
  void serve(int connection);

  std::function<Reply(const Request&)> answer_;
  int listener_;
  std::string url_;
  std::mutex mutex_;
  std::vector<Request> requests_;
  std::thread thread_;
};

}  // namespace lockstep::testing
