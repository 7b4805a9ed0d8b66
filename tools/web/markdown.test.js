import assert from "node:assert/strict";
import { test } from "node:test";
import markdownIt from "markdown-it";
import { parseMarkdown } from "../../internal/app/web/page/js/markdown.js";

const reference = markdownIt({ breaks: true });

function serialise(tree) {
  if (typeof tree === "string") return reference.utils.escapeHtml(tree);
  const kept = Object.entries(tree.attributes ?? {}).filter(([name]) => name === "href" || name === "start");
  const tag = tree.tag.replace(/^h(\d)/, (_, level) => `h${level - 2}`);
  const open = `<${tag}${kept.map(([name, value]) => ` ${name}="${reference.utils.escapeHtml(value)}"`).join("")}>`;
  return ["br", "hr"].includes(tag) ? open : `${open}${tree.children.map(serialise).join("")}</${tag}>`;
}

// The page draws tight and loose lists alike, has no use for a language or an alignment, and titles a link with its address.
function normal(html) {
  const compact = html.replace(/ (class|style|title)="[^"]*"|\n+(?=<)|(?<=>)\n+/g, "");
  return compact.replace(/<li>.*<\/li>/s, (items) => items.replace(/<\/?p>/g, ""));
}

test("what chat models write is parsed as markdown-it parses it", () => {
  for (const text of [
    "Plain text.\nA second line.\r\n\r\nAnother paragraph.",
    "# Title\n## With *emphasis*\n#hashtag",
    "**bold**, *italic*, ***both***, _under_, __two__, ~~gone~~ and `code`",
    "**bold with *italic* inside** and *italic with **bold** inside*",
    "2 * 3 * 4, snake_case_name, a*b*c, **unclosed, and ~one~",
    "**Note:** a colon, (*brackets*), **\"quotes\"** and \\*escapes\\* \\\\ \\a",
    "``a ` b`` and `*not* [a](https://b.example/)` and ``unclosed",
    "```python\ndef f(x):\n    return x * 2 # <b>\n\n\nprint(f(1))\n```\nAfter.",
    "Unfinished:\n```\nlet x = **1**",
    "~~~\n```\n~~~",
    "- one\n- two\n  - nested\n    - deeper\n- three",
    "1. **First**: text\n\n2. Second\n   more\n\n   A paragraph.\n3. Third\nlazy\n\nOutside.",
    "Steps:\n1. Run:\n   ```sh\n   ls -l\n   ```\n2. Done",
    "7) seven\n8) eight\n\n* star\n+ plus",
    "> quoted\n> - item\n>\n> > deeper\n\nout",
    "above\n\n---\n\n* * *\n\nbelow",
    "Table:\n| a | b |\n|---|:-:|\n| *1* | x \\| y |\n| short |\n\nafter | not a table",
    "[a **link**](https://example.org/a_(b)?x=1&y=2 \"title\") <https://example.org/> [mail](mailto:a@example.org)",
    "<script>alert(1)</script> <img src=x onerror=alert(1)> [x](javascript:alert(1))",
  ]) {
    assert.equal(normal(parseMarkdown(text).map(serialise).join("")), normal(reference.render(text)), text);
  }
});

test("a list under a number may be indented by two spaces", () => {
  assert.equal(normal(parseMarkdown("1. a\n  - b\n2. c").map(serialise).join("")), "<ol><li>a<ul><li>b</li></ul></li><li>c</li></ol>");
});

const safeTags = /^(p|h[3-6]|pre|code|em|strong|s|a|br|hr|ul|ol|li|blockquote|table|thead|tbody|tr|th|td)$/;

function assertSafe(tree, depth = 0) {
  if (typeof tree === "string") return tree;
  assert.match(tree.tag, safeTags);
  assert.ok(depth < 100, "too deep");
  if (tree.tag === "a") assert.match(tree.attributes.href, /^(https?|mailto):/);
  return tree.children.map((child) => assertSafe(child, depth + 1)).join("");
}

test("random text gives only safe elements, and loses no words", () => {
  const marks = ["*", "**", "_", "~~", "`", "\n", "\n\n", " ", "  ", "\t", "> ", "- ", "1. ", "# ", "[", "]", "![", ")", "<", ">", "\\", "\n```\n", "\r"];
  const pieces = [...marks, "word", "word", "](javascript:alert(1)) ", "](data:text/html,x) ", "](//example.org) ", "](https://example.org) "];
  const hidesWords = /```|~~~/; // after a fence, they name a language
  let seed = 1;
  const random = (n) => (seed = (seed * 48271) % 2147483647) % n;
  for (let round = 0; round < 5000; round++) {
    const text = Array.from({ length: random(40) }, () => pieces[random(pieces.length)] + (round % 8 ? "" : ["|", "\n-|-\n", ""][random(3)])).join("");
    const shown = parseMarkdown(text).map((tree) => assertSafe(tree)).join(" ");
    if (round % 8 && !hidesWords.test(text)) assert.equal(shown.split("word").length, text.split("word").length, JSON.stringify(text));
  }
});

test("long runs of one mark neither nest without end nor stall", () => {
  for (const mark of ["> ", "- ", "*a ", "***a ", "*", "`", "` ``", "[", "[a](", "[a](((", "| ", " ", "_a_ ", "<http://"]) {
    for (const tree of parseMarkdown(`${mark.repeat(10_000)}x${" a***".repeat(100)}`)) assertSafe(tree);
  }
});
