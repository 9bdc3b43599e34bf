//===- TestKernels.cpp - Host code for bundles that are built by hand -----===//

#include <cstdint>
#include <thread>

template <typename T>
static T *get(void **buffers, int index) {
  return static_cast<T *>(buffers[index]);
}

extern "C" {

/// (x, y): y = FACTOR * x, one element for each task.
void scale(void **buffers, int64_t begin, int64_t end) {
  for (int64_t i = begin; i < end; ++i)
    get<float>(buffers, 1)[i] = FACTOR * get<float>(buffers, 0)[i];
}

/// (row, y): y += row[0].
void addRow(void **buffers, int64_t begin, int64_t end) {
  for (int64_t i = begin; i < end; ++i)
    get<float>(buffers, 1)[i] += *get<double>(buffers, 0);
}

/// (milliseconds): sleeps.
void nap(void **buffers, int64_t, int64_t) {
  std::this_thread::sleep_for(
      std::chrono::milliseconds(*get<int64_t>(buffers, 0)));
}

/// (x): x[0] * (step + 1), then whether another step follows.
void fillRamp(void **inputs, int64_t step, int64_t steps, double *row) {
  row[0] = *get<float>(inputs, 0) * (step + 1.0);
  row[1] = step + 1 < steps;
}
}
