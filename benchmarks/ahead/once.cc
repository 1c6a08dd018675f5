// Runs the class Graph once. It reads the bytes of the arguments and variables, and writes those of the results and
// variables.
#include <cstdio>

#include "graph.hpp"

int main() {
  Graph graph;
  for (size_t i = 0; i < graph.num_args(); ++i) {
    if (std::fread(graph.arg_data(i), 1, graph.arg_size(i), stdin) != graph.arg_size(i)) return 2;
  }
  if (!graph.Run()) return std::fprintf(stderr, "%s\n", graph.error_msg().c_str()), 1;
  for (size_t i = 0; i < graph.num_results(); ++i) std::fwrite(graph.result_data(i), 1, graph.result_size(i), stdout);
  for (size_t i = graph.num_args() - graph.num_variables(); i < graph.num_args(); ++i) {
    std::fwrite(graph.arg_data(i), 1, graph.arg_size(i), stdout);
  }
}
