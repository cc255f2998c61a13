// Holds an instruction set's products to the exact decoders, at sizes that fill no whole vector,
// tile or batch. It needs no test library, so that it can be built for another processor.
#pragma once

#include <string>
#include <vector>

#include "backends/cpu/sets/check.h"
#include "quant/random_matrix.h"

namespace synod::testing {

// A line for each product that is wrong.
inline std::string sweep_products(const cpu::InstructionSet& isa) {
  struct Shape {
    int rows, cols, inputs;
  };
  constexpr Shape kShapes[] = {{7, 1120, 1}, {9, 768, 2}, {35, 96, 5}, {5, 32, 67}, {18, 544, 17}};
  std::string faults;
  for (const quant::Format* format : quant::all_formats()) {
    // The other formats differ from these only in how they unpack.
    const bool thorough = format->block_weights <= 32 || format->name.ends_with("Q4_K") ||
                          format->name.ends_with("Q6_K");
    for (const Shape& shape : std::span(kShapes).first(thorough ? std::size(kShapes) : 2)) {
      // It starts at an odd address, and crosses the edge of FP8's tile of scales.
      const int64_t above = format->scale_rows > 1 ? format->scale_rows - 3 : 0;
      const int64_t rows = above + shape.rows;
      const int64_t cols = round_up(shape.cols, format->block_weights);
      std::vector<std::byte> memory(1 + quant::random_matrix_bytes(*format, rows, cols));
      const quant::Matrix w = quant::random_matrix(*format, rows, cols, 2, memory.data() + 1);
      const double error = cpu::product_error(isa, w.row_range(above, shape.rows), shape.inputs);
      if (error <= cpu::kProductError) continue;
      faults += std::string(format->name) + ", " + std::to_string(shape.inputs) + " by " +
                std::to_string(cols) + ": error " + std::to_string(error) + "\n";
    }
  }
  return faults;
}

}  // namespace synod::testing
