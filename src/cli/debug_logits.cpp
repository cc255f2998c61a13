#include <algorithm>
#include <bit>
#include <charconv>

#include "base/bits.h"
#include "base/error.h"
#include "base/text_file.h"
#include "cli/commands.h"
#include "cli/input.h"
#include "cli/model_source.h"
#include "cli/output_file.h"
#include "cli/pictures.h"
#include "engine/engine.h"
#include "engine/media_prompt.h"

namespace synod {
namespace {

std::vector<Token> read_tokens(const std::string& file) {
  // With commas and brackets, what `synod tokenize` prints will do too.
  constexpr std::string_view kSeparators = " \t\r\n,[]";
  const std::string text = read_text_file(file);
  std::vector<Token> tokens;
  for (size_t begin = text.find_first_not_of(kSeparators); begin != std::string::npos;) {
    const size_t end = std::min(text.find_first_of(kSeparators, begin), text.size());
    Token token = 0;
    const auto [stop, error] = std::from_chars(text.data() + begin, text.data() + end, token);
    if (error != std::errc() || stop != text.data() + end || token < 0) {
      throw Error("{}: item {} is '{}', which is not a token id.", file, tokens.size() + 1,
                  text.substr(begin, std::min<size_t>(end - begin, 40)));
    }
    tokens.push_back(token);
    begin = text.find_first_not_of(kSeparators, end);
  }
  if (tokens.empty()) throw Error("{}: it holds no token ids.", file);
  return tokens;
}

// NumPy's format 1.0: a magic string, a 16-bit length, and a padded Python dictionary.
std::string npy_header(int64_t rows, int64_t columns) {
  static_assert(std::endian::native == std::endian::little);
  std::string header("\x93NUMPY\x01\x00..", 10);
  header +=
      fmt::format("{{'descr': '<f4', 'fortran_order': False, 'shape': ({}, {}), }}", rows, columns);
  header.resize(round_up(std::ssize(header) + 1, 64), ' ');
  header.back() = '\n';
  header[8] = static_cast<char>(header.size() - 10);
  header[9] = 0;
  return header;
}

}  // namespace

void debug_logits_command(const Options& options) {
  const std::string& file = *options.file;
  std::vector<Token> tokens = read_tokens(file);
  EngineOptions engine_options = options.engine_options();
  if (options.chunk > 0 && engine_options.step_rows > 0) {
    throw UsageError("Give --chunk or -b, not both.");
  }

  const auto checkpoint = open_model(options.model, engine_options);
  engine_options.mmproj = find_mmproj(options.model, *checkpoint, engine_options);
  const Plan plan = make_plan(*checkpoint, engine_options);
  const std::vector<MediaSpan> media =
      expand_media(tokens, clips_of(read_pictures(options, plan)), plan);
  const int64_t count = std::ssize(tokens);
  if (options.chunk > 0) {
    engine_options.step_rows = static_cast<int>(std::min<int64_t>(options.chunk, count));
  }
  check_fits_context(file, count, plan);
  if (const Token highest = std::ranges::max(tokens); highest >= plan.vocabulary) {
    throw Error("{}: it holds token {}, but the model's ids run from 0 to {}.", file, highest,
                plan.vocabulary - 1);
  }

  OutputFile output(options.output);
  const std::string header = npy_header(count, plan.vocabulary);
  output.write(std::as_bytes(std::span(header)));
  Engine engine(checkpoint, engine_options);
  const SequenceId sequence = engine.open_sequence();
  for (std::span<const Token> rest = tokens; !rest.empty();) {
    const int rows = static_cast<int>(std::min<int64_t>(std::ssize(rest), engine.plan().step_rows));
    const StepPart part{
        .sequence = sequence, .tokens = rest.first(rows), .logit_rows = rows, .media = media};
    output.write(std::as_bytes(engine.step({&part, 1}).values));
    engine.commit(sequence, rows);
    rest = rest.subspan(rows);
  }
  output.finish();
}

}  // namespace synod
