//===- TaskDealerTest.cpp - Every task runs once --------------------------===//

#include "lib/Runtime/Cpu/TaskDealer.h"

#include <gtest/gtest.h>

#include <set>
#include <thread>

using namespace suffuse::runtime;

/// Each team belongs to the thread that makes it.
static void withTeam(int64_t size, const auto &work) {
#ifdef __SANITIZE_THREAD__
  GTEST_SKIP() << "the sanitizer cannot see into libgomp";
#endif
  std::jthread leader([&] {
    Team team(size);
    work(team);
  });
}

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int omp_in_parallel();

TEST(Team, KeepsItsThreadsThroughSleepAndOtherUsersOfOpenMp) {
  withTeam(3, [](Team &team) {
    auto listThreads = [&] {
      std::array<std::thread::id, 3> threads;
      team.run([&](int64_t member) {
        threads[member] = std::this_thread::get_id();
      });
      return std::set(threads.begin(), threads.end());
    };
    std::set<std::thread::id> first = listThreads();
    EXPECT_EQ(first.size(), 3U);
    for (int round = 0; round < 20; ++round) {
      std::this_thread::sleep_for(std::chrono::microseconds(150 * round));
      EXPECT_EQ(listThreads(), first);
      if (round % 3 == 0) {
        team.yieldToOpenMp();
        EXPECT_FALSE(omp_in_parallel());
      }
    }
  });
}

TEST(TaskDealer, RunsEachTaskOnce) {
  for (int64_t size : {1, 2, 3, 7})
    withTeam(size, [&](Team &team) {
      TaskDealer dealer(team);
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
  withTeam(2, [](Team &team) {
    TaskDealer dealer(team);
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
