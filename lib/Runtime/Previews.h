//===- Previews.h - Latents on their way to the caller's thread -----------===//

#ifndef SUFFUSE_LIB_RUNTIME_PREVIEWS_H
#define SUFFUSE_LIB_RUNTIME_PREVIEWS_H

#include "lib/Bundle/Schema.h"

#include <condition_variable>
#include <mutex>
#include <stop_token>
#include <utility>

namespace suffuse::runtime {

class Previews {
public:
  struct Preview {
    int64_t step;
    const fb::BufferT *buffer;
    std::vector<std::byte> bytes;
  };

  /// Waits while the caller is too far behind.
  void add(Preview preview, const std::stop_token &stop) {
    constexpr size_t mostBytes = size_t{1} << 26;
    std::unique_lock lock(mutex);
    isTaken.wait(lock, stop, [&] {
      return waiting.size() * preview.bytes.size() < mostBytes;
    });
    waiting.push_back(std::move(preview));
  }

  std::vector<Preview> takeAll() {
    std::scoped_lock lock(mutex);
    isTaken.notify_all();
    return std::exchange(waiting, {});
  }

private:
  std::mutex mutex;
  std::condition_variable_any isTaken;
  std::vector<Preview> waiting;
};

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_PREVIEWS_H
