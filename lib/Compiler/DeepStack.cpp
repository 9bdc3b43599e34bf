//===- DeepStack.cpp - Room for the compiler's recursion ------------------===//

#include "lib/Compiler/DeepStack.h"
#include "lib/Support/Fail.h"

#include <cstring>
#include <pthread.h>

static constexpr size_t stackBytes = 32 << 20;

// llvm::thread aborts if it cannot start, and std::thread takes no size.
void suffuse::runOnDeepStack(const std::function<void()> &work) {
  struct Task {
    const std::function<void()> &work;
    std::exception_ptr failure;
  } task{work};
  auto run = [](void *data) -> void * {
    Task &task = *static_cast<Task *>(data);
    try {
      task.work();
    } catch (...) {
      task.failure = std::current_exception();
    }
    return nullptr;
  };

  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, stackBytes);
  pthread_t thread;
  int error = pthread_create(&thread, &attributes, run, &task);
  pthread_attr_destroy(&attributes);
  if (error)
    fail("cannot start a thread to compile on: {}", std::strerror(error));
  pthread_join(thread, nullptr);
  if (task.failure)
    std::rethrow_exception(task.failure);
}
