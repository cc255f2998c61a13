// Times the CPU's products on one thread, at the sizes of Kimi's experts, with the weights in the
// cache ("hot") and in memory ("cold"). For work on a kernel; `synod bench` measures the engine.

#include <benchmark/benchmark.h>

#include <memory>

#include "backends/cpu/block_product.h"
#include "backends/cpu/sets/choice.h"
#include "support/random_weights.h"

namespace synod::cpu {
namespace {

constexpr int64_t kCols = 7168;
constexpr int64_t kRows = 128;
constexpr int64_t kColdBytes = 512 << 20;

void product(benchmark::State& state, const quant::Format* format, bool cold) {
  const InstructionSet& isa = chosen_instruction_set();
  testing::RandomWeights random;
  const quant::Matrix pattern = random.matrix(*format, kRows, kCols);
  const int64_t codes = kRows * pattern.stride;
  const int64_t copies = cold ? kColdBytes / pattern.bytes() : 1;
  const PageMemory memory(copies * pattern.bytes());
  std::vector<quant::Matrix> matrices(copies, pattern);
  for (int64_t i = 0; i < copies; ++i) {
    std::byte* to = memory.data() + i * pattern.bytes();
    std::copy_n(pattern.data, codes, to);
    std::copy_n(pattern.scales, pattern.bytes() - codes, to + codes);
    matrices[i].data = to;
    if (pattern.scales) matrices[i].scales = to + codes;
  }

  Inputs inputs(isa);
  inputs.reset(state.range(0), kCols);
  inputs.prepare_for(pattern, static_cast<int>(state.range(0)));
  std::vector<int32_t> rows;
  for (int32_t r = 0; r < state.range(0); ++r) {
    inputs.set(r, 0, kCols, random.values(kCols).data());
    rows.push_back(r);
  }

  const auto sums = std::make_unique<Sums>();
  int64_t turn = 0;
  for ([[maybe_unused]] auto round : state) {
    multiply_block(isa, matrices[turn % copies], inputs, rows, *sums,
                   &matrices[(turn + 1) % copies]);
    ++turn;
  }
  const auto rate = [](int64_t each) {
    return benchmark::Counter(static_cast<double>(each),
                              benchmark::Counter::kIsIterationInvariantRate);
  };
  state.counters["bytes"] = rate(pattern.bytes());
  state.counters["multiply_adds"] = rate(state.range(0) * kRows * kCols);
}

}  // namespace
}  // namespace synod::cpu

int main(int argc, char** argv) {
  for (const synod::quant::Format* format : synod::quant::all_formats()) {
    for (const bool cold : {false, true}) {
      const std::string name = std::string(format->name) + (cold ? "/cold" : "/hot");
      benchmark::RegisterBenchmark(name.c_str(), synod::cpu::product, format, cold)
          ->ArgsProduct({{1, 2, 4, 11, 16, 32, 256}});
    }
  }
  benchmark::Initialize(&argc, argv);
  benchmark::RunSpecifiedBenchmarks();
}
