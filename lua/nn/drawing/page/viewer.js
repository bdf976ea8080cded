// Draws the model, and answers clicks and searches. Text enters the page only as text nodes.

const $ = (selector) => document.querySelector(selector);
const list = (value) => (Array.isArray(value) ? value : []); // Lua writes an empty list as {}.
const [fields, rows, edgeRows, legend, direction] = JSON.parse($("#data").textContent);
const isSideways = direction === "LR" || direction === "RL";
const isReversed = direction === "BT" || direction === "RL";
const LINE = 15, HEADING = 44, MARGIN = 16, LABEL_ROOM = 50;
const MOST_CHARACTERS = 60, MOST_RESULTS = 200;

const fieldsOf = (row) => Object.fromEntries(fields.map((field, i) => [field, row[i]]));
const nodes = rows.map((row, id) => ({ id, ...fieldsOf(row) }));
const root = nodes[0];
for (const node of nodes) {
  node.parent = node.parent === false ? null : nodes[node.parent];
  node.depth = node.parent ? node.parent.depth + 1 : 0;
  node.facts = list(node.facts);
  if (["container", "block", "repeat"].includes(node.kind)) node.children = [];
  node.parent?.children.push(node);
}
root.children.sort((a, b) => (b.kind === "input") - (a.kind === "input"));
const edges = list(edgeRows).map(([from, to, place, label]) => (
  { from: nodes[from], to: nodes[to], place, label }
));

let scale = 1, selected = null, matches = [], pictureSize = [0, 0];

function add(parent, tag, attributes = {}, text = "") {
  const element = document.createElementNS(parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  if (text) element.textContent = text;
  return parent.appendChild(element);
}

// ---- Drawing

const ruler = document.createElement("canvas").getContext("2d");
const FONTS = { title: "bold 14px", badge: "bold 14px", detail: "11.5px", tag: "11.5px" };

// The lines of a box, each a list of [class, text]. An open group has one line, its heading.
function linesOf(node) {
  const part = (name, before = "") => {
    const text = [...(node[name] || "").replace(/\s/g, " ")];
    const cut = text.length > MOST_CHARACTERS ? [...text.slice(0, MOST_CHARACTERS), "…"] : text;
    return text.length ? [[name, before + cut.join("")]] : [];
  };
  const arrow = node.children ? (node.open ? "▾ " : "▸ ") : "";
  const title = [...part("title", arrow), ...part("badge", "  ")];
  if (node.open) return [[...title, ...part("tag", "  ")]];
  return [title, part("detail"), part("tag")].filter((line) => line.length);
}

function measure(node) {
  node.lines = linesOf(node);
  const widths = node.lines.map((line) => line.reduce((width, [name, text]) => {
    ruler.font = `${FONTS[name]} Helvetica, Arial, sans-serif`;
    return width + ruler.measureText(text).width;
  }, 0));
  const size = [Math.max(0, ...widths) + 24, Math.max(node.lines.length, 1) * LINE + 13];
  [node.width, node.height] = isSideways ? size.reverse() : size;
}

// From the layout's coordinates to the screen's.
function onScreen(x, y) {
  const along = isReversed ? root.height - y : y;
  return isSideways ? [along, x] : [x, along];
}

function drawNode(node) {
  const [x1, y1] = onScreen(node.left, node.top);
  const [x2, y2] = onScreen(node.left + node.width, node.top + node.height);
  const x = Math.min(x1, x2), y = Math.min(y1, y2);
  const width = Math.abs(x2 - x1), height = Math.abs(y2 - y1);
  const classes = ["node", node.look, node.children && "group", node.open && "open"];
  const element = add($(node.open ? "#frames" : "#boxes"), "g", {
    class: classes.filter(Boolean).join(" "), tabindex: 0, role: "button", "data-id": node.id,
  });
  if (node.children) element.setAttribute("aria-expanded", node.open);
  const showsFill = !node.open || node.kind !== "repeat";
  if (node.fill && showsFill) element.style.setProperty("--fill", node.fill);
  if (node.badge && !node.open) add(element, "rect", { x: x + 4, y: y + 4, width, height, rx: 8 });
  add(element, "rect", { x, y, width, height, rx: 8 });
  node.lines.forEach((line, i) => {
    const anchor = node.open ? x + 10 : x + width / 2;
    const text = add(element, "text", { x: anchor, y: y + 19 + i * LINE });
    for (const [name, words] of line) add(text, "tspan", { class: name }, words);
  });
  node.element = element;
}

// An edge runs straight through each rank, and curves from one to the next.
function drawSegment(group, segment, labelled) {
  const { from, to } = segment, at = (x, y) => onScreen(group.left + x, group.top + y);
  const siblings = to.node.isPoint || to.port ? [] : to.node.above;
  const startX = from.node.x + offsetOf(from), lastX = segment.bends.at(-1)?.x ?? startX;
  // Several edges into one box arrive side by side, in the order in which they come.
  const earlier = siblings.filter(([, other]) => other.node.x + offsetOf(other) < lastX).length;
  const step = Math.min(26, to.node.width / (siblings.length + 1));
  const aside = siblings.length ? (earlier - (siblings.length - 1) / 2) * step : 0;
  const endX = to.node.x + offsetOf(to) + aside;
  const stops = [
    ...segment.bends.map((bend) => [bend.x, bend.rankTop, bend.rankBottom]),
    [endX, to.node.rankTop - (segment.isLast ? 7 : 0), to.node.y],
  ];
  let x = startX, y = from.node.rankBottom;
  let path = `M${at(x, from.node.y + from.node.height)}L${at(x, y)}`;
  for (const [nextX, top, bottom] of stops) {
    const middle = (y + top) / 2;
    path += `C${at(x, middle)} ${at(nextX, middle)} ${at(nextX, top)}L${at(nextX, bottom)}`;
    [x, y] = [nextX, bottom];
  }
  const element = add($("#edges"), "path", { class: "edge", d: path });
  element.edges = segment.edges;
  if (segment.isLast) element.setAttribute("marker-end", "url(#head)");

  const label = (x, y, text, name, anchor) => {
    const [left, top] = at(x, y), [dx, dy] = isSideways ? [0, -5] : [6, 4];
    const isAtEnd = isSideways && (anchor === "end") !== isReversed;
    const place = { x: left + dx, y: top + dy, "text-anchor": isAtEnd ? "end" : "start" };
    add($("#edges"), "text", { class: name, ...place }, text);
  };
  if (segment.place) label(endX, to.node.y - 8, segment.place, "label place", "end");
  // A size stands once at the source. Any other that leaves the same box stands at its target.
  const text = segment.edges[0].label;
  if (!text || from.port || from.node.isPoint) return;
  const startY = from.node.y + from.node.height;
  if (!labelled.has(from.node)) label(startX, startY + 10, text, "label", "start");
  else if (labelled.get(from.node) !== text) label(endX, to.node.y - 20, text, "label", "end");
  remember(labelled, from.node, () => text);
}

function draw() {
  const groups = [], shown = [];
  for (const node of nodes) {
    const outer = node.parent;
    node.shown = !outer || (outer.shown === outer && outer.open) ? node : outer.shown;
    node.element = null;
    if (node.shown !== node) continue;
    measure(node);
    shown.push(node);
    if (node.open) groups.push(node);
  }
  const margins = { top: 2 * MARGIN, bottom: 2 * MARGIN, left: MARGIN, right: MARGIN };
  margins[isSideways ? "left" : isReversed ? "bottom" : "top"] = HEADING;
  layOut(groups, edges, margins, isSideways ? 3 * RANK_GAP : RANK_GAP);
  for (const layer of ["#frames", "#edges", "#boxes"]) $(layer).replaceChildren();
  root.left = root.top = 0;
  for (const node of shown.slice(1)) {
    node.left = node.parent.left + node.x - node.width / 2;
    node.top = node.parent.top + node.y;
    drawNode(node);
  }
  const labelled = new Map();
  for (const group of groups) {
    for (const segment of group.segments.values()) drawSegment(group, segment, labelled);
  }
  const [width, height] = isSideways ? [root.height, root.width] : [root.width, root.height];
  pictureSize = [width + 2 * LABEL_ROOM, height];
  $("svg").setAttribute("viewBox", `${-LABEL_ROOM} 0 ${pictureSize.join(" ")}`);
  zoomTo(scale);
  mark();
}

// Marks the selection, its edges, and the boxes that are or hide a match.
function mark() {
  for (const element of document.querySelectorAll(".selected, .match")) {
    element.classList.remove("selected", "match");
  }
  for (const node of matches) node.shown.element?.classList.add("match");
  selected?.element?.classList.add("selected");
  for (const path of document.querySelectorAll(".edge")) {
    const isNear = path.edges.some(({ from, to }) => [from.shown, to.shown].includes(selected));
    path.classList.toggle("near", isNear);
  }
}

// ---- Moving about

// Keeps the point of the picture at (x, y) of the window in its place.
function zoomTo(factor, x = $("main").clientWidth / 2, y = innerHeight / 2) {
  const before = $("svg").getBoundingClientRect(), oldScale = scale;
  scale = Math.min(4, Math.max(0.02, factor));
  $("svg").setAttribute("width", pictureSize[0] * scale);
  $("svg").setAttribute("height", pictureSize[1] * scale);
  if (scale === oldScale) return;
  const after = $("svg").getBoundingClientRect();
  const shift = (side, at) => after[side] + ((at - before[side]) * scale) / oldScale - at;
  $("main").scrollBy(shift("left", x), shift("top", y));
}

function fit(least) {
  const { clientWidth, clientHeight } = $("main");
  const [width, height] = pictureSize;
  zoomTo(Math.max(least, Math.min(1.2, (clientWidth - 2) / width, (clientHeight - 2) / height)));
  $("main").scrollTo(isSideways ? 0 : ($("main").scrollWidth - clientWidth) / 2, 0);
}

function openOrClose(node) {
  const before = node.element.getBoundingClientRect();
  node.open = !node.open;
  const firstCopy = node.kind === "repeat" && node.children[0];
  if (node.open && firstCopy.children) firstCopy.open = true;
  draw();
  const after = node.element.getBoundingClientRect();
  $("main").scrollBy(after.left - before.left, after.top - before.top);
  node.element.focus({ preventScroll: true });
}

function reveal(node) {
  for (let outer = node.parent; outer; outer = outer.parent) outer.open = true;
  scale = Math.max(scale, 0.8);
  draw();
  select(node);
  node.element.scrollIntoView({ block: "center", inline: "center" });
}

// ---- Details and search

function addLink(parent, node, text = node.title) {
  add(parent, "button", {}, text).onclick = () => reveal(node);
}

function select(node) {
  selected = node;
  $("#details").replaceChildren();
  add($("#details"), "h2", {}, [node.title, node.badge].filter(Boolean).join("  "));
  const table = add($("#details"), "dl");
  const facts = [...node.facts, ...(node.tag ? ["Notes", node.tag] : [])];
  facts.forEach((text, i) => add(table, i % 2 ? "dd" : "dt", {}, text));
  for (const [heading, own, other] of [["Reads", "to", "from"], ["Read by", "from", "to"]]) {
    const touching = edges.filter((edge) => edge[own] === node);
    const neighbours = new Set(touching.map((edge) => edge[other]));
    if (!neighbours.size) continue;
    add(table, "dt", {}, heading);
    const cell = add(table, "dd");
    for (const neighbour of neighbours) addLink(cell, neighbour);
  }
  mark();
}

function search() {
  const words = $("#search").value.toLowerCase().split(/\s+/).filter(Boolean);
  matches = !words.length ? [] : nodes.slice(1).filter((node) => {
    const texts = [node.title, node.tag, ...node.facts.filter((_, i) => i % 2)];
    const text = texts.filter(Boolean).join(" ").toLowerCase();
    return words.every((word) => text.includes(word));
  });
  $("#results").replaceChildren();
  if (words.length) add($("#results"), "p", {}, `${matches.length} found`);
  for (const node of matches.slice(0, MOST_RESULTS)) {
    addLink($("#results"), node, [node.title, node.detail].filter(Boolean).join("  ·  "));
  }
  mark();
}

// ---- Events

let dragged = 0;

function activate(event) {
  const node = nodes[event.target.closest(".node")?.dataset.id];
  if (node?.children) openOrClose(node);
  if (node) select(node);
}

function openAll(isOpen) {
  for (const node of nodes.slice(1)) if (node.children) node.open = isOpen;
  draw();
  fit(0.7);
}

$("main").onpointerdown = () => { dragged = 0; };
$("main").onpointermove = (event) => {
  if (!event.buttons || event.pointerType !== "mouse") return;
  dragged += Math.abs(event.movementX) + Math.abs(event.movementY);
  $("main").scrollBy(-event.movementX, -event.movementY);
};
$("main").onclick = (event) => { if (dragged < 5) activate(event); };
$("main").onkeydown = (event) => { if (event.key === "Enter") activate(event); };
$("main").addEventListener("wheel", (event) => {
  if (!event.ctrlKey) return;
  event.preventDefault();
  zoomTo(scale * Math.exp(-event.deltaY / 400), event.clientX, event.clientY);
}, { passive: false });
$("#search").oninput = search;
$("#search").onkeydown = (event) => {
  if (event.key !== "Enter" || !matches.length) return;
  reveal(matches[(matches.indexOf(selected) + 1) % matches.length]);
};
document.onkeydown = (event) => {
  if (event.key !== "/" || event.target === $("#search")) return;
  event.preventDefault();
  $("#search").select();
};
$("#open-all").onclick = () => openAll(true);
$("#close-all").onclick = () => openAll(false);
$("#zoom-in").onclick = () => zoomTo(scale * 1.25);
$("#zoom-out").onclick = () => zoomTo(scale / 1.25);
$("#fit").onclick = () => fit(0);

document.title = $("h1").textContent = root.title || "Model";
$("#summary").textContent = [root.detail, root.tag].filter(Boolean).join(" · ");
for (const [look, fill, title, text] of list(legend)) {
  const classes = title ? `sample ${look || "plain"}` : "";
  const entry = add($("#legend"), "span", { class: classes }, title || text);
  if (fill) entry.style.setProperty("--fill", fill);
}
draw();
fit(0.7);
