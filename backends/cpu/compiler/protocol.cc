#include "backends/cpu/compiler/protocol.h"

#include <sys/socket.h>

#include <cerrno>
#include <system_error>

namespace upflow::cpu {
namespace {

constexpr uint32_t kLongestMessage = 64 << 20;

// Calls `transfer(bytes_done)`, a send or a recv, until `size` bytes have moved.
Status TransferAll(size_t size, const auto& transfer) {
  for (size_t done = 0; done < size;) {
    const ssize_t moved = transfer(done);
    if (moved > 0) {
      done += moved;
    } else if (moved == 0 || errno == EPIPE || errno == ECONNRESET) {
      return Cancelled("the other process closed the connection");
    } else if (errno == EAGAIN) {
      return TimedOut("the other process did not answer in time");
    } else if (errno != EINTR) {
      return Internal("the connection failed: {}", std::generic_category().message(errno));
    }
  }
  return Ok();
}

Status ReceiveAll(int socket, void* bytes, size_t size) {
  return TransferAll(size, [&](size_t done) { return recv(socket, static_cast<char*>(bytes) + done, size - done, 0); });
}

}  // namespace

Status SendMessage(int socket, std::string_view message) {
  const std::string frame = Serialize(message);
  return TransferAll(frame.size(),
                     [&](size_t done) { return send(socket, frame.data() + done, frame.size() - done, MSG_NOSIGNAL); });
}

Result<std::string> ReceiveMessage(int socket) {
  uint32_t size = 0;
  UF_RETURN_IF_ERROR(ReceiveAll(socket, &size, sizeof size));
  if (size > kLongestMessage) return Internal("a message claims {} bytes, but the limit is {}", size, kLongestMessage);
  std::string message(size, '\0');
  UF_RETURN_IF_ERROR(ReceiveAll(socket, message.data(), size));
  return message;
}

}  // namespace upflow::cpu
