// A reply as formatted text, from the tree of server/layout.py. No tag here can link or load.
import { markedRuns } from "./card.js";
import { element } from "./dom.js";

const BLOCKS = new Set("p ul ol li blockquote pre hr table thead tbody tr th td".split(" "));
const INLINE = new Set("strong em s code small".split(" "));

/** The blocks as nodes. `pieces` are flat nodes that spell the whole reply, each with its own
 * tint or mark, and every word of the blocks is dressed as its piece is. */
export function formatted(blocks, pieces) {
  let end = 0;
  const spans = pieces.map((piece) => {
    const start = end;
    end += Array.from(piece.textContent).length;
    return { piece, start, end };
  });
  let next = 0; // leaves come in order, so each search goes on from the last

  function leaf({ text, at }) {
    if (at === null) return [text];
    const characters = Array.from(text);
    const nodes = [];
    for (let from = 0; from < characters.length; ) {
      while (next > 0 && spans[next].start > at + from) next--;
      while (next < spans.length - 1 && spans[next].end <= at + from) next++;
      const { piece, end } = spans[next];
      const to = next === spans.length - 1 ? characters.length : end - at;
      const node = piece.cloneNode();
      node.textContent = characters.slice(from, to).join("");
      spans[next].last?.setAttribute("data-continues", ""); // so that a piece's label is shown once
      nodes.push((spans[next].last = node));
      from = to;
    }
    return nodes;
  }

  function drawn(node) {
    if (!node.tag) return leaf(node);
    const { tag, start } = node;
    const made = /^h\d$/.test(tag)
      ? element("p", { class: "heading" })
      : element(BLOCKS.has(tag) || INLINE.has(tag) ? tag : "span", start === undefined ? {} : { start });
    for (const child of node.children.flatMap(drawn)) made.append(child);
    return [tag === "table" ? element("div", { class: "wide-table" }, made) : made];
  }

  return blocks.flatMap(drawn);
}

/** `text` as pieces, cut at the edges of `marks` and at `edges`. `dress(node, start)` may add to each. */
export function markedPieces(text, marks, edges = [], dress = () => {}) {
  const characters = Array.from(text);
  const all = new Set([0, characters.length, ...edges, ...marks.flatMap(({ start, end }) => [start, end])]);
  const cuts = [...all].sort((one, other) => one - other);
  return cuts.slice(1).map((end, at) => {
    const start = cuts[at];
    const risks = marks.filter((mark) => mark.start <= start && start < mark.end).map(({ title }) => title);
    const [run] = markedRuns([{ text: characters.slice(start, end).join(""), risks }]);
    const node = risks.length ? run : element("span", {}, run);
    dress(node, start);
    if (risks.length) node.title = risks.join(", ");
    return node;
  });
}
