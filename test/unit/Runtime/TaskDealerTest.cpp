//===- TaskDealerTest.cpp - Every task runs once --------------------------===//

#include "lib/Runtime/Cpu/TaskDealer.h"

#include <gtest/gtest.h>

#include <thread>

using namespace suffuse::runtime;

/// Each team belongs to the thread that sets its size.
static void withTeam(int64_t size, const auto &work) {
#ifdef __SANITIZE_THREAD__
  GTEST_SKIP() << "the sanitizer cannot see into libgomp";
#endif
  std::jthread leader([&] {
    setTeamSize(size);
    TaskDealer dealer(size);
    work(dealer);
  });
}

TEST(TaskDealer, RunsEachTaskOnce) {
  for (int64_t size : {1, 2, 3, 7})
    withTeam(size, [&](TaskDealer &dealer) {
      for (int64_t tasks : {0, 1, 2, 5, 14, 33, 1001}) {
        std::vector<std::atomic<int>> runs(tasks);
        dealer.run(tasks, [&](int64_t begin, int64_t end) {
          for (int64_t task = begin; task < end; ++task)
            ++runs[task];
        });
        EXPECT_EQ(std::count(runs.begin(), runs.end(), 1), tasks) << size;
      }
    });
}

TEST(TaskDealer, LeavesNoTaskBehindAStalledThread) {
  withTeam(2, [](TaskDealer &dealer) {
    constexpr int64_t tasks = 64;
    std::atomic<int64_t> done = 0;
    dealer.run(tasks, [&](int64_t begin, int64_t end) {
      done += end - begin;
      while (begin == 0 && done < tasks)
        std::this_thread::yield();
    });
    EXPECT_EQ(done, tasks);
  });
}
