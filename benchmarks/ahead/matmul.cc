// Times both classes of each size in turns, and prints the size and the median microseconds of each. tfcompile's
// runs with and without a pool, and the faster counts.
#define EIGEN_USE_THREADS
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <thread>

#include "unsupported/Eigen/CXX11/Tensor"
// It defines SIZES, as COMPARE(1) COMPARE(2) and so on.
#include "classes.h"

using Clock = std::chrono::steady_clock;

// Small products take less than a look at the clock does.
template <typename Function>
double Turn(Function& function) {
  std::this_thread::sleep_for(std::chrono::milliseconds(5));
  for (int calls = 1;; calls *= 2) {
    const Clock::time_point start = Clock::now();
    for (int call = 0; call < calls; ++call) function.Run();
    const double time = std::chrono::duration<double, std::micro>(Clock::now() - start).count();
    if (time > 10000) return time / calls;
  }
}

template <typename Theirs, typename Ours>
void Compare(int size, const Eigen::ThreadPoolDevice& device) {
  Theirs alone, pooled;
  Ours ours;
  pooled.set_thread_pool(&device);
  for (int arg = 0; arg < 2; ++arg) {
    for (void* data : {alone.arg_data(arg), pooled.arg_data(arg), ours.arg_data(arg)}) {
      for (int i = 0; i < size * size; ++i) static_cast<float*>(data)[i] = (i + arg) % 7 - 3.5f;
    }
  }
  std::vector<double> times[3];
  for (int round = 0; round < 11; ++round) {
    times[0].push_back(Turn(alone)), times[1].push_back(Turn(pooled)), times[2].push_back(Turn(ours));
  }
  // These sums are exact.
  if (!ours.Run() || !std::equal(ours.result0_data(), ours.result0_data() + size * size, alone.result0_data())) std::abort();
  for (auto& own : times) std::sort(own.begin(), own.end());
  std::printf("%d %g %g\n", size, std::min(times[0][5], times[1][5]), times[2][5]);
}

int main() {
  Eigen::ThreadPool pool(std::thread::hardware_concurrency());
  const Eigen::ThreadPoolDevice device(&pool, pool.NumThreads());
#define COMPARE(size) Compare<Theirs##size, Ours##size>(size, device);
  SIZES
}
