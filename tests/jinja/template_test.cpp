// Origins, bounds and messages. tests/e2e/test_templates.py checks the language against Jinja.
#include "jinja/template.h"

#include <gmock/gmock.h>

#include <thread>

#include "base/error.h"
#include "jinja/strings.h"

namespace synod::jinja {
namespace {

using testing::HasSubstr;

// The output, with «» around what came from the variable `user`.
std::string marked(std::string_view source, std::string_view user) {
  Dict variables;
  variables.set("user", Text(user, 1));
  const Text output = Template(source, "t").render(variables);
  std::string result;
  for (const auto& [bytes, origin] : output.pieces()) {
    result += origin == kFromTemplate ? std::string(bytes) : fmt::format("«{}»", bytes);
  }
  return result;
}

std::string failure(std::string_view source, const Limits& limits = {}) {
  try {
    Template(source, "t.jinja").render({}, limits);
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

std::string times(std::string_view text, int count) {
  return std::string(repeat(Text(text), count).view());
}

TEST(Origins, SurviveEveryOperation) {
  const std::pair<const char*, const char*> cases[] = {
      {"'<' + user + '>'", "<«a é»>"},
      {"1 ~ user ~ 2", "1«a é»2"},
      {"('<' + user + '>')[2:]", "« é»>"},
      {"('<' + user)[::-1]", "«é a»<"},
      {"user[-1] * 2", "«éé»"},
      {"('x' + user).upper()", "X«A É»"},
      {"(user + 'X y') | title", "«A É»x Y"},
      {"(' ' + user + ' ') | trim", "«a é»"},
      {"user.split() | join('-')", "«a»-«é»"},
      {"user.partition(' ')[1:] | join", "« é»"},
      {"user | replace(' ', '_')", "«a»_«é»"},
      {"'<x>'.replace('x', user)", "<«a é»>"},
      {"user.center(5, '*')", "*«a é»*"},
      {"(user + '\\n' + user) | indent(1)", "«a é»\n «a é»"},
      {"user | list | sort | unique | map('upper') | join", "« AÉ»"},
      {"'<%4s>' % user", "< «a é»>"},
      {"(user + '%d') % 1", "«a é»1"},
      {"'<{!r}>'.format(user)", "<'«a é»'>"},
      {"[user]", "['«a é»']"},
      {"{user: [user]} | tojson(ensure_ascii=true)", R"({"«a \u00e9»": ["«a \u00e9»"]})"},
      {"dict(**{user: 1}) | first", "«a é»"},
      {"(user + '<') | e", "«a é»&lt;"},
      {"user | urlencode", "«a%20%C3%A9»"},
      {"strftime_now(user + '%%')", "«a é»%"},
  };
  for (const auto& [expression, expected] : cases) {
    EXPECT_EQ(marked(fmt::format("{{{{ {} }}}}", expression), "a é"), expected) << expression;
  }
}

TEST(Origins, SurviveMacrosAndBlocks) {
  EXPECT_EQ(marked("{% macro m(x) %}<{{ x }}{{ caller() }}>{% endmacro %}"
                   "{% set all | upper %}{% call m(user) %}b{% endcall %}{% endset %}{{ all }}",
                   "a"),
            "<«A»B>");
}

TEST(Strings, KeepBytesThatAreNotUtf8) {
  EXPECT_EQ(marked("{{ user | upper | trim | list | join }}", "\x80 a \xE4\xB8"),
            "«\x80 A \xE4\xB8»");
}

TEST(Errors, NameTheTemplateTheLineAndTheCause) {
  const std::pair<const char*, const char*> cases[] = {
      {"a\r\n{{ x.y }}", "line 2: 'x' is undefined."},
      {"{{ {}.a.b }}", "line 1: there is no member 'a'."},
      {"{% macro m() %}\n\n{{ 1 + 'a' }}{% endmacro %}\n{{ m() }}",
       "line 3: '+' does not apply to 'int' and 'str'."},
      {"{% macro m() %}{% endmacro %}\n{{ m() + 1 }}",
       "line 2: '+' does not apply to 'str' and 'int'."},
      {"{#\n#}{{ '\n' }}{{ raise_exception('No {}!') }}", "line 3: No {}!"},
      {"{% if 1 %}\n\nx", "line 3: expected 'endif', found the end of the template."},
      {"\n{% include 'x' %}", "line 2: the tag 'include' is unknown or out of place."},
      {"{{ 1 | nope }}", "line 1: there is no filter 'nope'."},
      {"{{ 1 | tojson(indnt=2) }}", "line 1: 'tojson' has no parameter 'indnt'."},
      {"{{ [].append(1) }}",
       "line 1: 'append' would change a list or dict, which a chat template may not do."},
  };
  for (const auto& [source, message] : cases) {
    EXPECT_EQ(failure(source), std::string("t.jinja: ") + message);
  }
}

TEST(Errors, AnyCutOfATemplateRendersOrIsRefused) {
  const std::string source =
      "{# c #}{%- macro m(a, b={'k': [1.5e3, 0x1F]}) +%}{{ a[1:][::-1] ~ '\\u00e9\\n' }}"
      "{% endmacro %}{% raw %}{{{% endraw %}{% for x, y in [('ab', 2)] if y is not none -%}"
      "{{ '%5.2f{:>{}}'.format(m(x), 3) % y if x else -y | abs }}{% endfor %}";
  EXPECT_EQ(failure(source), "no error");
  for (size_t size = 0; size < source.size(); ++size) {
    EXPECT_THAT(failure(source.substr(0, size)),
                testing::AnyOf("no error", testing::StartsWith("t.jinja: line 1: ")));
  }
}

TEST(Bounds, SyntaxDepth) {
  constexpr int kMany = 20'000;
  const auto too_deep = HasSubstr("line 1: the template is nested more than 200");
  for (const std::string& source : {
           "{{ " + times("(", kMany),
           "{{ " + times("[", kMany),
           "{{ " + times("-", kMany),
           "{{ " + times("not ", kMany),
           "{{ " + times("f(", kMany),
           "{{ " + times("1 if 1 else ", kMany),
           "{{ 1" + times(" if 1", kMany),
           "{{ 1" + times(" + 1", kMany),
           "{{ x" + times(".a", kMany),
           "{{ x" + times("|e", kMany),
       }) {
    EXPECT_THAT(failure(source + " }}"), too_deep);
  }
  EXPECT_THAT(failure("{% set " + times("(", kMany) + " %}"), too_deep);
  EXPECT_THAT(failure(times("{% if 1 %}", kMany)), too_deep);
  EXPECT_EQ(failure("{% if 0 %}" + times("{% elif 0 %}", 1000) + "{% endif %}"), "no error");
  EXPECT_THAT(failure(times("x", 2 << 20)), HasSubstr("the template has 2097152 bytes"));
}

TEST(Bounds, Recursion) {
  for (const char* source : {
           "{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}",
           "{% macro m(a=m()) %}{% endmacro %}{{ m() }}",
           "{% for x in [1] recursive %}{{ loop([1]) }}{% endfor %}",
           "{{ 'a' | map(*['map'] * 3000) }}",
           "{{ ('{0:' * 5000).format(1) }}",
       }) {
    EXPECT_THAT(failure(source), HasSubstr("recurses more than 1000 levels")) << source;
  }
}

// Runs `step` 100,000 times on `ns.x`, which starts as `first`.
std::string iterated(std::string_view first, std::string_view step) {
  return fmt::format(
      "{{% set ns = namespace(x={}) %}}"
      "{{% for i in range(100000) %}}{{% set ns.x = {} %}}{{% endfor %}}",
      first, step);
}

TEST(Bounds, ValueDepth) {
  EXPECT_THAT(failure(iterated("1", "[ns.x]")), HasSubstr("nested more than 512"));
  EXPECT_THAT(failure(iterated("1", "{'a': ns.x}")), HasSubstr("nested more than 512"));
}

TEST(Bounds, ChainsAndCyclesOfObjectsAreFreedWithoutRecursion) {
  EXPECT_EQ(failure(iterated("1", "namespace(next=ns.x, owner=ns)")), "no error");
  EXPECT_EQ(failure(iterated("1", "[ns.x].count")), "no error");
}

TEST(Bounds, Steps) {
  const Limits few{.steps = 100'000};
  const std::string doubled =
      "{% set ns = namespace(x=(1,)) %}"
      "{% for i in range(80) %}{% set ns.x = (ns.x, ns.x) %}{% endfor %}";
  for (const std::string& source : {
           std::string("{% set r = range(999) %}{% for a in r %}{% for b in r %}{% endfor %}"
                       "{% endfor %}"),
           "{% set s = 'a' * 99999 %}" + iterated("1", "'b' in s"),
           doubled + "{{ ns.x == ns.x }}",
           doubled + "{{ {ns.x: 1} }}",
           doubled + "{{ ns.x | tojson }}",
       }) {
    EXPECT_THAT(failure(source, few), HasSubstr("more than 100000 steps")) << source;
  }
}

TEST(Bounds, TextAndMemory) {
  for (const char* source : {"{{ 'ab' * 10 ** 30 }}", "{{ 'a'.center(10 ** 12) }}",
                             "{{ '%999999999999d' % 1 }}", "{{ [1] | tojson(indent=10 ** 10) }}"}) {
    EXPECT_THAT(failure(source), HasSubstr("a text of more than 67108864 bytes")) << source;
  }
  const Limits small{.memory = 1 << 20, .text = 1 << 16};
  EXPECT_THAT(failure(iterated("'a'", "ns.x + ns.x"), {.text = 99}), HasSubstr("than 99 bytes"));
  EXPECT_THAT(failure("{% for i in range(999) %}{{ 'a' * 99 }}{% endfor %}", small),
              HasSubstr("more than 65536 bytes"));
  for (const char* source : {"{{ [1] * 10 ** 15 }}", "{{ ('a' * 60000) | list }}",
                             "{{ range(99) | map('center', 60000) | list | length }}"}) {
    EXPECT_THAT(failure(source, small), HasSubstr("1048576 bytes of memory")) << source;
  }
  // What is freed does not count.
  EXPECT_EQ(
      failure("{% for i in range(999) %}{% set n = namespace(s='a' * 9999) %}{% endfor %}", small),
      "no error");
}

TEST(Bounds, Integers) {
  for (const char* expression :
       {"2 ** 127", "2 ** 126 + 2 ** 126", "2 ** 126 * -2 - 1", "-(2 ** 126 * -2)",
        "2 ** 126 * -2 // -1", "(2 ** 126 * -2) | abs", "1e300 | int", "('9' * 50) | int",
        "999999999999999999999999999999999999999999"}) {
    EXPECT_EQ(failure(fmt::format("{{{{ {} }}}}", expression)),
              "t.jinja: line 1: an integer needs more than 128 bits.");
  }
}

TEST(Cost, AddingToAStringIsLinear) {
  // Copying it on each turn would take a billion steps.
  for (const char* step : {"ns.x + 'twenty bytes of text'", "ns.x ~ i ~ 'some more text'"}) {
    EXPECT_EQ(failure(iterated("''", step), {.steps = 5'000'000}), "no error");
  }
}

TEST(Threads, ShareATemplate) {
  const Template shared("{% for i in range(2000) %}{{ 'a' + name }}{% endfor %}", "t");
  const auto run = [&](const std::string& name) {
    Dict variables;
    variables.set("name", Text(name));
    EXPECT_EQ(shared.render(variables).view(), times("a" + name, 2000));
  };
  const std::jthread other(run, "b");
  run("c");
}

}  // namespace
}  // namespace synod::jinja
