#include "formats/settings.h"

#include <gmock/gmock.h>

#include <limits>

#include "base/error.h"
#include "formats/gguf/names.h"
#include "formats/hub.h"
#include "formats/source.h"

namespace synod {
namespace {

using testing::ElementsAre;

template <class Call>
std::string refusal(const Call& call) {
  try {
    call();
  } catch (const ModelError& error) {
    return error.what();
  }
  return "accepted";
}

TEST(Settings, FindsNestedAndFlatKeysAlike) {
  const Settings settings = parse_settings(
      R"({"rope": {"factor": 64.0}, "rope.base": 5, "a.b": {"c.d": true}, "none": null})", "f");
  EXPECT_EQ(settings.integer("rope.factor"), 64);
  EXPECT_EQ(settings.section("rope").number("base"), 5);
  EXPECT_TRUE(settings.section("a").section("b.c").flag("d"));
  EXPECT_FALSE(settings.has("none"));
  EXPECT_FALSE(settings.has("rope.fact"));
  EXPECT_FALSE(settings.has("rope_factor"));
  EXPECT_FALSE(settings.section("absent").has("rope"));
  EXPECT_THAT(settings.members("rope"), ElementsAre("factor"));
}

TEST(Settings, TakesOneValueAsAList) {
  const Settings settings = parse_settings(R"({"one": 2, "two": [3, 4], "word": "x"})", "f");
  EXPECT_THAT(settings.integers("one"), ElementsAre(2));
  EXPECT_THAT(settings.numbers("two"), ElementsAre(3, 4));
  EXPECT_THAT(settings.texts("word"), ElementsAre("x"));
}

TEST(Settings, NamesTheFileAndTheWholeKey) {
  const Settings part =
      parse_settings(R"({"t": {"half": 1.5, "big": 18446744073709551615, "list": [1, "2"]}})", "f")
          .section("t");
  EXPECT_EQ(refusal([&] { part.text("name"); }), "f: the setting 't.name' is missing.");
  EXPECT_EQ(refusal([&] { part.integer("half"); }),
            "f: the setting 't.half' is 1.5, but must be a whole number.");
  EXPECT_EQ(refusal([&] { part.integer("big"); }),
            "f: the setting 't.big' is 18446744073709551615, but must be a whole number.");
  EXPECT_EQ(refusal([&] { part.integers("list"); }),
            "f: the setting 't.list[1]' is \"2\", but must be a whole number.");
  EXPECT_EQ(refusal([] { parse_settings("[]", "f"); }),
            "f: holds [], but must hold a JSON object.");
}

TEST(Settings, ReadsPythonsSpecialNumbers) {
  const Settings settings = parse_settings(
      R"({"text": "a \"NaN\" \\", "limits": [-Infinity, Infinity], "loss": NaN})", "f");
  constexpr double kLargest = std::numeric_limits<double>::max();
  EXPECT_EQ(settings.text("text"), "a \"NaN\" \\");
  EXPECT_THAT(settings.numbers("limits"), ElementsAre(-kLargest, kLargest));
  EXPECT_FALSE(settings.has("loss"));
}

TEST(Names, GroupsGgufFilesAndFindsTheirQuantization) {
  const std::vector<std::string> files = {
      "README.md",
      "Qwen3-0.6B-Q8_0.gguf",
      "UD-Q2_K_XL/Kimi-K2.5-UD-Q2_K_XL-00002-of-00003.gguf",
      "UD-Q2_K_XL/Kimi-K2.5-UD-Q2_K_XL-00001-of-00003.gguf",
      "IQ4_XS/model.gguf",
      "imatrix_unsloth.gguf",
      "llama-imatrix.q4_k_m.gguf",
      "mmproj-F16.gguf",
      "plain.gguf",
      "tiny_bf16.gguf",
  };
  std::vector<std::string> found;
  for (const gguf::NamedModel& model : gguf::group_files(files)) {
    found.push_back(fmt::format("{} {}/{}", model.quant, model.files.size(), model.shards));
  }
  EXPECT_THAT(found, ElementsAre("IQ4_XS 1/1", "Q8_0 1/1", "UD-Q2_K_XL 2/3", "q4_k_m 1/1", " 1/1",
                                 "bf16 1/1"));
}

TEST(Names, TellsRepositoriesFromPaths) {
  EXPECT_EQ(hub::parse_ref("moonshotai/Kimi-K2.5").value().repository, "moonshotai/Kimi-K2.5");
  EXPECT_EQ(hub::parse_ref("a/b_c:UD-Q4_K_XL").value().quant, "UD-Q4_K_XL");
  for (const char* text : {"", "model", "./model", "../model", "/models", "a/", "a/b/c",
                           "a/b:", "a/b c", "a--b/c", "a/b?x", "~/model"}) {
    EXPECT_FALSE(hub::parse_ref(text)) << text;
  }
}

TEST(Names, KeepsPathsInsideTheirFolder) {
  EXPECT_TRUE(is_inner_path("Q4_0/modèle a..b.gguf"));
  for (const char* name : {"", "/x", "../x", "a/../../x", "a/..", "a\\b", "a\nb", "a/"}) {
    EXPECT_FALSE(is_inner_path(name)) << name;
  }
}

}  // namespace
}  // namespace synod
