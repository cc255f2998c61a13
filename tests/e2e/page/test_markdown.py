"""The page's Markdown, against markdown-it's reading of CommonMark."""

import pytest
from markdown_it import MarkdownIt

STANDARD = [
    "# One\n## Two ##\n###### Six\n####### seven\n#hashtag\n\nOver\n===\nUnder\n---",
    "a\nb  \nc\\\nd\n\n\n---\n* * *\n___",
    "a\r\nb\r\n\r\n- c\r\n",
    "*a* **b** ***c*** _d_ __e__ ~~f~~ *a **b** c* **a *b* c** *a**b**c* ***a** b* ***a* b**",
    "snake_case_name, 2 * 3 * 4, a*b*c, ~5 or ~6, **open, \\*not\\* C:\\dir",
    "**Note:** this, **[0, 1)** and **a[0]**, (**b**), **`c`**",
    "`a` ``b ` c`` `` ` `` `*d*` `<e>` `f\\` and `open",
    "- a\n- b\n  - c\n    - d\n- e\n\n* other\n+ third",
    "3. a\n4. b\n\n   more\n\n   - c\n5) d\n\nIn the year\n1999. It ended.",
    "0. a\nlazy\n1.\n2. c\n\n10. d\n    e",
    "- a\n\t- tabbed\n\t- too",
    "1. Run:\n   ```sh\n   make\n\n     all\n   ```\n2. Done",
    "```make\nall:\n\tcc *.c  \n```\n~~~\n```\n~~~\n````md\n```py\nx\n```\n````\n```\nopen\n",
    "    indented\n\n      code\n\ntext\n    more",
    "> a\nlazy\n>\n> > b\n> - c\n> ```\n> d\n> ```\n\n> e",
    "| a | b | c |\n|:--|:-:|--:|\n| *1* | `x\\|y` |\n| 1 | 2 | 3 | 4 |\n\nafter",
    "Text\na | b\n--|--\n1 | 2\n# End\n\n| no | table |\n|---|\n",
    '[a *b*](https://example.com/x_(y) "T") [c](<http://example.com/>) [d] (e) x[i][j]',
    "<https://example.com/a> [mail](mailto:me@example.com) **[a](https://example.com/)**",
    "[https://example.com/](https://example.com/)",
    '<script>alert(1)</script>\n\n<img src=x onerror="alert(1)"> <b>a</b><br> <!-- c -->',
    '[a](https://example.com/ "<b onclick=x>") [b](javascript:alert(1)) [c](data:text/html,x)',
]

# Where the page departs from CommonMark on purpose.
OWN = {
    "![cat](https://example.com/c.png)": '<a href="https://example.com/c.png">cat</a>',
    "[a](/slots) [b](//example.com) [c](JavaScript:x) <ftp://d> [e](file:///f)": None,
    "[a](java&#115;cript:x) &lt;b&gt;": "[a](java&amp;#115;cript:x) &amp;lt;b&amp;gt;",
    "(See https://example.com/a_(b)_c).": (
        '(See <a href="https://example.com/a_(b)_c">https://example.com/a_(b)_c</a>).'
    ),
    "**注意：**这是https://example.com。好": (
        '<strong>注意：</strong>这是<a href="https://example.com">https://example.com</a>。好'
    ),
    r"\(a_1 * b_2 * \{c\}\) $$x*y*z$$ $5": (
        r"<span>\(a_1 * b_2 * \{c\}\)</span> <span>$$x*y*z$$</span> $5"
    ),
}

# An outline has what a reader sees of a tree, without the page's wrappers.
HELPERS = """async () => {
  const { MarkdownView } = await import("./markdown.js");
  window.newView = () => new MarkdownView(document.createElement("div"));
  const outline = (node) => {
    if (node instanceof Text) return node.data;
    if (node.matches(".code-head")) return "";
    if (node.matches("pre")) return `<pre>${JSON.stringify(node.textContent.replace(/\\n$/, ""))}`;
    const inner = [...node.childNodes].map(outline).join("");
    if (node.matches("div, body, li > p")) return inner;
    const alignment = node.matches("th, td") && (node.style.textAlign || node.className);
    const details = [node.href, node.title, node.matches("ol") && `${node.start}`, alignment];
    return `<${[node.localName, ...details].filter(Boolean).join(" ")}>${inner}</>`;
  };
  window.outlineOf = (node) => outline(node).replaceAll("\\n", "");
}"""


@pytest.fixture(scope="module")
def page(new_browser, server):
    with new_browser() as browser:
        page = browser.open(server).page
        page.evaluate(HELPERS)
        yield page


def compare(page, text, html):
    ours, expected = page.evaluate(
        """([text, html]) => {
          const view = newView();
          view.show(text, false);
          // The page's policy refuses a style attribute, so the oracle's alignment becomes a class.
          html = html.replaceAll('style="text-align:', 'class="');
          return [view.element, new DOMParser().parseFromString(html, "text/html").body]
            .map(outlineOf);
        }""",
        [text, html],
    )
    assert ours == expected


@pytest.mark.parametrize("text", STANDARD, ids=range(len(STANDARD)))
def test_reads_as_commonmark_does(page, text):
    oracle = MarkdownIt("commonmark", {"html": False, "breaks": True})
    compare(page, text, oracle.enable(["table", "strikethrough"]).render(text))


@pytest.mark.parametrize("text", OWN, ids=range(len(OWN)))
def test_departures(page, text):
    compare(page, text, f"<p>{OWN[text] or text.replace('<', '&lt;')}</p>")


def test_a_streamed_text_looks_the_same_however_it_was_cut(page):
    differing = page.evaluate(
        """(texts) => texts.flatMap((text) => {
          const streamed = newView();
          for (let end = 1; end <= text.length; end++) {
            const fresh = newView();
            for (const view of [streamed, fresh]) view.show(text.slice(0, end), true);
            if (!streamed.element.isEqualNode(fresh.element)) return [text.slice(0, end)];
          }
          return [];
        })""",
        [*STANDARD, *OWN],
    )
    assert differing == []


def test_streaming_shows_no_marks_and_keeps_the_selection(page):
    start = "Some chosen words"
    rest = (
        " are **very bold** or `code` here\n- one\n- two\n\n## Title\n\n"
        "| a | b |\n|---|---|\n| c | d |\n\n```py\nx\n```\nEnd"
    )
    shown, selections = page.evaluate(
        """([start, rest]) => {
          const view = newView();
          document.querySelector("#messages").append(view.element);
          view.show(start, true);
          const node = view.element.firstChild.firstChild;
          getSelection().setBaseAndExtent(node, 5, node, 11);
          const [shown, selections] = [[], []];
          for (let end = 1; end <= rest.length + 1; end++) {
            view.show(start + rest.slice(0, end), end <= rest.length);
            shown.push(view.element.textContent);
            selections.push(getSelection().toString());
          }
          return [shown, selections];
        }""",
        [start, rest],
    )
    assert set(selections) == {"chosen"}
    assert not set("".join(shown)) & set("*`#|-")
    assert shown[-1] == "Some chosen words are very bold or code hereonetwoTitleabcdpyxEnd"


def test_runs_of_marks_neither_overflow_the_stack_nor_lose_the_end(page):
    units = [
        "> ",
        "- ",
        "*a ",
        "a* ",
        "*",
        "[",
        "[](",
        "](",
        "`a``",
        "\\(",
        "<a:",
        "|-",
        "_a",
        " #",
    ]
    texts = [unit * 20_000 + "end" for unit in units] + ["*a " * 5000 + "a* " * 5000 + "end"]
    endings = page.evaluate(
        """(texts) => texts.map((text) => {
          const view = newView();
          view.show(text, false);
          return view.element.textContent.slice(-3);
        })""",
        texts,
    )
    assert endings == ["end"] * len(texts)
