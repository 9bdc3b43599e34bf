//===- ProgressBar.h - Shows a call's steps on a terminal -----------------===//

#ifndef SUFFUSE_TOOLS_SUFFUSE_RUN_PROGRESSBAR_H
#define SUFFUSE_TOOLS_SUFFUSE_RUN_PROGRESSBAR_H

#include <fmt/format.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>

namespace suffuse::runtime {

/// Draws on stderr if that is a terminal, and leaves the line empty at the end.
class ProgressBar {
public:
  ProgressBar() = default;
  ProgressBar(const ProgressBar &) = delete;
  ProgressBar &operator=(const ProgressBar &) = delete;

  ~ProgressBar() {
    if (isDrawn)
      std::fputs("\r\033[K", stderr);
  }

  void show(int64_t done, int64_t steps) {
    if (!isTerminal || steps == 0)
      return;
    constexpr int64_t width = 30;
    std::chrono::duration<double> elapsed = Clock::now() - start;
    std::string line = fmt::format("\r[{:<{}}] step {} of {}, {:.1f} s\033[K",
                                   std::string(width * done / steps, '='),
                                   width, done, steps, elapsed.count());
    std::fputs(line.c_str(), stderr);
    isDrawn = true;
  }

private:
  using Clock = std::chrono::steady_clock;

  Clock::time_point start = Clock::now();
  bool isTerminal = isatty(STDERR_FILENO);
  bool isDrawn = false;
};

} // namespace suffuse::runtime

#endif // SUFFUSE_TOOLS_SUFFUSE_RUN_PROGRESSBAR_H
