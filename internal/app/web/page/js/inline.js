// Markdown within a paragraph: code, emphasis and links. HTML stays text, and an image becomes a link to it.

/** @typedef {string | {tag: string, attributes?: Record<string, string>, children: Tree[]}} Tree */

// Marks beyond this many open ones stay text, which bounds both time and depth.
const maxOpen = 12;

const piece = new RegExp(
  [
    /\\(?<escaped>[!-/:-@[-`{-~])/,
    /(?<ticks>`+)/,
    /(?<marks>\*+|_+|~+)/,
    /!?\[(?<label>[^[\]\n]{0,500})\]\((?<target>(?:[^\s()]|\([^\s()]{0,200}\)){1,2000})(?: "[^"\n]{0,200}")?\)/,
    /<(?<bare>https?:\/\/[^\s<>]{1,2000})>/,
    /\n/,
  ].map((part) => part.source).join("|"),
  "g",
);

/**
 * @param {string} text
 * @returns {Tree[]}
 */
export function parseInline(text) {
  /** @type {Tree[]} */
  const out = [];
  /** @type {Opener[]} */
  const open = [];
  let at = 0;
  for (;;) {
    piece.lastIndex = at;
    const match = piece.exec(text);
    out.push(text.slice(at, match?.index));
    if (!match) return out.filter((tree) => tree !== "");
    const { escaped, ticks, marks, label, target, bare } = match.groups ?? {};
    at = match.index + match[0].length;
    if (escaped) {
      out.push(escaped);
    } else if (ticks) {
      const length = text.slice(at).search(new RegExp(`(?<!\`)\`{${ticks.length}}(?!\`)`));
      out.push(length < 0 ? ticks : { tag: "code", children: [text.slice(at, at + length).replaceAll("\n", " ").replace(/^ (.+) $/, "$1")] });
      if (length >= 0) at += length + ticks.length;
    } else if (marks) {
      emphasise(out, open, marks, text[match.index - 1] ?? " ", text[at] ?? " ");
    } else if (target) {
      out.push(link(target, label ? parseInline(label) : [target]) ?? match[0]);
    } else if (bare) {
      out.push(link(bare, [bare]) ?? match[0]);
    } else {
      out.push({ tag: "br", children: [] });
    }
  }
}

/**
 * Returns nothing unless the target is on the web, or an email address.
 * @param {string} target
 * @param {Tree[]} children
 * @returns {Tree | undefined}
 */
function link(target, children) {
  if (!/^(https?:\/\/|mailto:)/i.test(target) || !URL.canParse(target)) return undefined;
  const { href } = new URL(target);
  return { tag: "a", attributes: { href, title: href, target: "_blank", rel: "noopener noreferrer" }, children };
}

/** @typedef {{marks: string, index: number}} Opener A run that may yet be closed, and its place in the output. */

/**
 * Has a run of marks close what it can, and leaves the rest as text that a later run may close.
 * @param {Tree[]} out
 * @param {Opener[]} open
 * @param {string} marks
 * @param {string} before
 * @param {string} after
 */
function emphasise(out, open, marks, before, after) {
  const mark = marks.charAt(0);
  const usable = mark === "~" ? marks.length === 2 : marks.length <= 3;
  const opens = usable && hugs(after, before, mark);
  const closes = usable && hugs(before, after, mark);
  while (closes && marks) {
    const depth = open.findLastIndex((opener) => opener.marks[0] === mark);
    const opener = open[depth];
    if (!opener) break;
    const used = Math.min(2, opener.marks.length, marks.length);
    const children = out.splice(opener.index + 1).filter((tree) => tree !== "");
    out[opener.index] = opener.marks = opener.marks.slice(used);
    out.push({ tag: mark === "~" ? "s" : used === 2 ? "strong" : "em", children });
    open.length = opener.marks ? depth + 1 : depth;
    marks = marks.slice(used);
  }
  if (opens && marks && open.length < maxOpen) open.push({ marks, index: out.length });
  out.push(marks);
}

/**
 * Reports whether a run belongs to the text on its inner side. So 2 * 3 and snake_case stay as they are.
 * @param {string} inner
 * @param {string} outer
 * @param {string} mark
 */
function hugs(inner, outer, mark) {
  const apart = /[\s\p{P}\p{S}]/u;
  return /\S/.test(inner) && (apart.test(outer) || (mark !== "_" && !apart.test(inner)));
}
