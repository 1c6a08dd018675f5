#include <algorithm>
#include <iostream>

#include "colours.hpp"

int main() {
  const float rgb[] = {255, 140, 0, 10, 40, 200};
  example::Colours colours;
  colours.set_arg0_shape({2, 3});
  std::copy(rgb, rgb + 6, colours.arg0_data());
  if (!colours.Run()) {
    std::cerr << colours.error_msg() << "\n";
    return 1;
  }
  for (int row = 0; row < 2; ++row) {
    const ff_string name = colours.result_colour(row);
    std::cout << std::string(name.data, name.size) << "\n";
  }
}
