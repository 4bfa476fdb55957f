#include "test/runtime/io/mock_hub.h"

#include <sstream>
#include <utility>

#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

#include "absl/strings/str_cat.h"

#include "common/check.h"

namespace lockstep::testing {

MockHub::MockHub(std::function<Reply(const Request&)> answer)
    : answer_(std::move(answer)), listener_(socket(AF_INET, SOCK_STREAM, 0)) {
  sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof(address);
  LOCKSTEP_CHECK(bind(listener_, reinterpret_cast<sockaddr*>(&address), size) == 0);
  LOCKSTEP_CHECK(listen(listener_, SOMAXCONN) == 0);
  LOCKSTEP_CHECK(getsockname(listener_, reinterpret_cast<sockaddr*>(&address), &size) == 0);
  url_ = absl::StrCat("http://127.0.0.1:", ntohs(address.sin_port));
  thread_ = std::thread([this] {
    for (int connection = 0; (connection = accept(listener_, nullptr, nullptr)) >= 0;) {
      serve(connection);
      close(connection);
    }
  });
}

MockHub::~MockHub() {
  shutdown(listener_, SHUT_RDWR);
  thread_.join();
  close(listener_);
}

std::vector<MockHub::Request> MockHub::take_requests() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(requests_, {});
}

void MockHub::serve(int connection) {
  Request request;
  for (char byte = 0; !request.text.ends_with("\r\n\r\n") && read(connection, &byte, 1) == 1;) {
    request.text += byte;
  }
  std::istringstream(request.text) >> request.method >> request.path;
  Reply reply;
  {
    const std::scoped_lock lock(mutex_);
    requests_.push_back(request);
    reply = answer_(request);
  }
  const std::string text = absl::StrCat(
      "HTTP/1.1 ", reply.code,
      " Mock\r\nConnection: close\r\nContent-Length: ", reply.body.size() + reply.bytes_withheld,
      "\r\n", reply.headers, "\r\n", request.method == "HEAD" ? "" : reply.body);
  send(connection, text.data(), text.size(), MSG_NOSIGNAL);
}

}  // namespace lockstep::testing
