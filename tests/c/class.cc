// The class of tests/fixtures/tfcompile. It prints the first run's results, and exits with 1 at a failed check.
#include <cstdio>
#include <cstdlib>

#include "graph.hpp"

#define CHECK(condition) \
  if (!(condition)) std::fprintf(stderr, "line %d: %s\n", __LINE__, #condition), std::exit(1)

int main() {
  float rows[] = {1, 2, 3, -1, 0.5, 0};
  Graph graph;
  CHECK(graph.num_args() == 3 && graph.arg0_count() == 6 && graph.LookupResultIndex("scores") == 0);
  std::memcpy(graph.arg0_data(), rows, graph.arg0_size());
  CHECK(graph.arg_rows(1, 1) == 0.5 && graph.Run() && graph.result_size(0) == 4 * sizeof(float));
  const float first = graph.result0(0, 0);
  std::printf("{\"scores\": [[%g, %g], [%g, %g]], \"counted:0\": %d}\n", first, graph.result0(0, 1),
              graph.result_scores(1, 0), graph.result0_data()[3], graph.result1());

  graph.var_bias(0) += 10;
  CHECK(graph.Run() && graph.result0(0, 0) == first + 10 && graph.result1() == 42 && graph.var_calls() == 42);
  graph.set_arg0_shape({2, 4});
  CHECK(!graph.Run() && graph.error_msg().find("[2, 4]") != std::string::npos && !graph.result0_data());

  Graph lean(Graph::AllocMode::RESULTS_PROFILES_AND_TEMPS_ONLY);
  float bias[] = {0.5, -0.5};
  int32_t calls = 7;
  CHECK(!lean.Run());
  lean.set_arg0_data(rows);
  lean.set_var_bias_data(bias);
  lean.set_var_calls_data(&calls);
  CHECK(lean.Run() && lean.result0(0, 0) == first && calls == 8 && Graph().var_calls() == 40);
}
