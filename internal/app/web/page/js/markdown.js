// The blocks of Markdown that chat models write. Any text parses, so an unfinished answer does too.

/** @import { Tree } from "./inline.js" */
import { parseInline } from "./inline.js";

// Deeper quotes and lists, and wider tables, stay text.
const maxDepth = 8;
const maxColumns = 24;

const fence = /^( {0,3})(`{3,}(?!.*`)|~{3,})/;
const heading = /^ {0,3}(#{1,6})(?: (.*))?$/;
const rule = /^ {0,3}([-*_])(?: *\1){2,} *$/;
const quote = /^ {0,3}> ?/;
const item = /^( {0,3})(?:([-*+])|(\d{1,9})([.)]))(?: {1,4}|$)/;

/** @typedef {[block: Tree, end: number] | undefined} Read A block, and the line after it. */
/** @typedef {(lines: string[], start: number, depth: number) => Read} Reader */

/** @param {string} text */
export function parseMarkdown(text) {
  const lines = text.split(/\r\n?|\n/).map((line) => line.replace(/^\t+/, (tabs) => "    ".repeat(tabs.length)));
  return parseBlocks(lines, 0);
}

/**
 * @param {string[]} lines
 * @param {number} depth
 * @returns {Tree[]}
 */
function parseBlocks(lines, depth) {
  const readers = [readFence, readHeading, readRule, ...(depth < maxDepth ? [readQuote, readList] : []), readTable];
  const blocks = [];
  for (let at = 0; at < lines.length; ) {
    if (!lines[at]?.trim()) {
      at++;
      continue;
    }
    let read;
    for (const reader of readers) read ??= reader(lines, at, depth);
    const [block, end] = read ?? readParagraph(lines, at);
    blocks.push(block);
    at = end;
  }
  return blocks;
}

/**
 * Returns the first line from start that fails the test.
 * @param {string[]} lines
 * @param {number} start
 * @param {(line: string, at: number) => unknown} test
 */
function skip(lines, start, test) {
  let at = start;
  while (at < lines.length && test(lines[at] ?? "", at)) at++;
  return at;
}

/** @param {string} line */
function isProse(line) {
  return line.trim() !== "" && ![fence, heading, rule, quote, item].some((start) => start.test(line));
}

/** @param {string} line */
function indentOf(line) {
  return line.search(/[^ ]|$/);
}

/**
 * @param {string} line
 * @param {number} spaces
 */
function outdent(line, spaces) {
  return line.slice(Math.min(spaces, indentOf(line)));
}

/**
 * @param {string[]} lines
 * @param {number} start
 * @returns {[Tree, number]}
 */
function readParagraph(lines, start) {
  const end = skip(lines, start + 1, (line, at) => isProse(line) && !tableWidth(lines, at));
  return [{ tag: "p", children: parseInline(lines.slice(start, end).map((line) => line.trim()).join("\n")) }, end];
}

/** @type {Reader} */
function readFence(lines, start) {
  const [, indent = "", marks] = fence.exec(lines[start] ?? "") ?? [];
  if (!marks) return undefined;
  const closing = new RegExp(`^ {0,3}${marks[0]}{${marks.length},} *$`);
  const end = skip(lines, start + 1, (line) => !closing.test(line));
  const code = lines.slice(start + 1, end).map((line) => outdent(line, indent.length)).join("\n");
  return [{ tag: "pre", children: [{ tag: "code", children: [code] }] }, end + 1];
}

/** @type {Reader} */
function readHeading(lines, start) {
  const [, hashes, text = ""] = heading.exec(lines[start] ?? "") ?? [];
  // The page itself has the first two levels.
  return hashes ? [{ tag: `h${Math.min(hashes.length + 2, 6)}`, children: parseInline(text.trim()) }, start + 1] : undefined;
}

/** @type {Reader} */
function readRule(lines, start) {
  return rule.test(lines[start] ?? "") ? [{ tag: "hr", children: [] }, start + 1] : undefined;
}

/** @type {Reader} */
function readQuote(lines, start, depth) {
  const end = skip(lines, start, (line) => quote.test(line));
  if (end === start) return undefined;
  return [{ tag: "blockquote", children: parseBlocks(lines.slice(start, end).map((line) => line.replace(quote, "")), depth + 1) }, end];
}

/** @type {Reader} */
function readList(lines, start, depth) {
  const first = item.exec(lines[start] ?? "");
  if (!first) return undefined;
  const children = [];
  let at = start;
  for (let marker = /** @type {RegExpExecArray | null} */ (first); marker && marker[2] === first[2] && marker[4] === first[4]; ) {
    // Models often indent under "1. " by two spaces, where the standard wants three.
    const inside = (marker[1] ?? "").length + 2;
    const width = marker[0].length;
    const end = skip(lines, at + 1, (line, i) => !line.trim() || indentOf(line) >= inside || (isProse(line) && lines[i - 1]?.trim()));
    const content = lines.slice(at, end).map((line, i) => (i === 0 ? line.slice(width) : outdent(line, width)));
    children.push({ tag: "li", children: parseBlocks(content, depth + 1) });
    at = end;
    marker = rule.test(lines[at] ?? "") ? null : item.exec(lines[at] ?? "");
  }
  const number = Number(first[3] ?? 1);
  return [{ tag: first[2] ? "ul" : "ol", attributes: number === 1 ? {} : { start: String(number) }, children }, at];
}

/** @param {string} line */
function cellsOf(line) {
  return line.trim().replace(/^\||(?<!\\)\|$/g, "").split(/(?<!\\)\|/).map((cell) => cell.trim());
}

/**
 * Returns 0 unless a table begins at this line.
 * @param {string[]} lines
 * @param {number} start
 */
function tableWidth(lines, start) {
  const [head = "", divider = ""] = lines.slice(start, start + 2);
  if (!head.includes("|") || !divider.includes("|")) return 0;
  const cells = cellsOf(divider);
  const fits = cells.length <= maxColumns && cells.length === cellsOf(head).length;
  return fits && cells.every((cell) => /^:?-+:?$/.test(cell)) ? cells.length : 0;
}

/** @type {Reader} */
function readTable(lines, start) {
  const width = tableWidth(lines, start);
  if (!width) return undefined;
  /** @type {(line: string, tag: string) => Tree} */
  const row = (line, tag) => {
    const cells = cellsOf(line);
    return { tag: "tr", children: Array.from({ length: width }, (_, i) => ({ tag, children: parseInline(cells[i] ?? "") })) };
  };
  const end = skip(lines, start + 2, (line) => isProse(line) && line.includes("|"));
  const head = { tag: "thead", children: [row(lines[start] ?? "", "th")] };
  const body = { tag: "tbody", children: lines.slice(start + 2, end).map((line) => row(line, "td")) };
  return [{ tag: "table", children: [head, body] }, end];
}
