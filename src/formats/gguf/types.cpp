#include "formats/gguf/types.h"

namespace synod::gguf {
namespace {

struct Known {
  uint32_t number;
  const char* name;
  int block_weights = 0;
  int block_bytes = 0;
};

// llama.cpp's types that Synod does not decode.
constexpr Known kSized[] = {
    {9, "Q8_1", 32, 36},    {15, "Q8_K", 256, 292}, {24, "I8", 1, 1},     {25, "I16", 1, 2},
    {26, "I32", 1, 4},      {27, "I64", 1, 8},      {28, "F64", 1, 8},    {34, "TQ1_0", 256, 54},
    {35, "TQ2_0", 256, 66}, {41, "Q1_0", 128, 18},  {42, "Q2_0", 64, 18},
};

// Three that llama.cpp has withdrawn, then ik_llama.cpp's.
constexpr Known kNamed[] = {
    {31, "Q4_0_4_4"},   {32, "Q4_0_4_8"},    {33, "Q4_0_8_8"},   {133, "Q6_0"},
    {134, "IQ1_BN"},    {135, "IQ2_BN"},     {151, "Q8_KV"},     {202, "Q4_0_R8"},
    {206, "Q5_0_R4"},   {208, "Q8_0_R8"},    {210, "Q2_K_R4"},   {211, "Q3_K_R4"},
    {212, "Q4_K_R4"},   {213, "Q5_K_R4"},    {214, "Q6_K_R4"},   {216, "IQ2_XXS_R4"},
    {217, "IQ2_XS_R4"}, {218, "IQ3_XXS_R4"}, {219, "IQ1_S_R4"},  {220, "IQ4_NL_R4"},
    {221, "IQ3_S_R4"},  {222, "IQ2_S_R4"},   {223, "IQ4_XS_R8"}, {229, "IQ1_M_R4"},
    {230, "BF16_R16"},  {233, "Q6_0_R4"},    {335, "IQ2_BN_R4"}, {337, "IQ2_K_R4"},
    {338, "IQ3_K_R4"},  {339, "IQ4_K_R4"},   {340, "IQ5_K_R4"},  {344, "IQ4_KS_R4"},
    {352, "IQ5_KS_R4"}, {353, "MXFP4_R8"},   {397, "Q8_K_R16"},  {398, "Q8_KV_R8"},
    {399, "Q8_K_R8"},
};

}  // namespace

Type find_type(uint32_t number) {
  for (const quant::Format* format : quant::all_formats()) {
    if (format->gguf_type == int64_t{number}) {
      return {format->name, format->block_weights, format->block_bytes, format};
    }
  }
  for (const Known& known : kSized) {
    if (known.number == number) return {known.name, known.block_weights, known.block_bytes};
  }
  for (const Known& known : kNamed) {
    if (known.number == number) return {known.name};
  }
  return {};
}

}  // namespace synod::gguf
