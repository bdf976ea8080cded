"use strict";
// A layered layout for nested graphs. x runs across the edges and y along them, whatever the
// direction on the screen. Each open group is laid out on its own, inner ones first, and an edge
// crosses the border of a group at a port.

const NODE_GAP = 22, LANE_GAP = 12, RANK_GAP = 34, SWEEPS = 4;

function remember(map, key, make) {
  if (!map.has(key)) map.set(key, make());
  return map.get(key);
}

// A point of an edge that is not on a box: a port, or a bend in a rank that the edge passes.
const newPoint = () => ({ isPoint: true, width: 0, height: 0 });

// Splits the visible edges into segments, each within one group. A segment's ends are
// {node, port}, where `port` is the point on the border of `node` if that is an open group.
function splitEdges(groups, edges) {
  for (const group of groups) {
    Object.assign(group, { entries: new Map(), exits: new Map(), segments: new Map() });
  }
  for (const edge of edges) {
    const source = edge.from.shown, target = edge.to.shown;
    if (source === target) continue;
    const value = edge.from.id;
    const add = (group, from, to) => {
      const isLast = to.node === target;
      const place = isLast && target === edge.to && edge.place;
      const key = [from.node.id, to.node.id, value, place].join();
      const newSegment = () => ({ from, to, value, isLast, place, edges: [] });
      remember(group.segments, key, newSegment).edges.push(edge);
    };
    let from = { node: source }, to = { node: target };
    while (from.node.parent !== to.node.parent) {
      if (from.node.depth > to.node.depth) {
        const group = from.node.parent, port = remember(group.exits, value, newPoint);
        add(group, from, { node: port });
        from = { node: group, port };
      } else {
        const group = to.node.parent, port = remember(group.entries, value, newPoint);
        add(group, { node: port }, to);
        to = { node: group, port };
      }
    }
    add(from.node.parent, from, to);
  }
}

// Puts each node in the rank after its sources, then moves chains that start from nothing, such as
// a late input, down to their readers. A group's children come after those that they read.
function rankNodes(group) {
  const entries = [...group.entries.values()], exits = [...group.exits.values()];
  const nodes = [...entries, ...group.children, ...exits];
  for (const node of nodes) Object.assign(node, { sources: [], targets: [], above: [], below: [] });
  for (const { from, to } of group.segments.values()) {
    to.node.sources.push(from.node);
    from.node.targets.push(to.node);
  }
  let last = 0;
  for (const node of entries) node.rank = 0;
  for (const node of group.children) {
    node.rank = node.sources.reduce((rank, source) => Math.max(rank, source.rank + 1), 1);
    last = Math.max(last, node.rank);
  }
  for (const node of exits) node.rank = last + 1;
  for (const node of [...group.children].reverse()) {
    if (node.sources.length >= node.targets.length) continue;
    node.rank = node.targets.reduce((rank, target) => Math.min(rank, target.rank), Infinity) - 1;
  }
  const ranks = Array.from({ length: last + 2 }, () => []);
  for (const node of nodes) ranks[node.rank].push(node);
  return ranks;
}

// Gives each segment a bend in every rank that it passes. Segments of one value share their bends.
function addBends(group, ranks) {
  const bends = new Map();
  const join = (from, to) => {
    from.node.below.push([from, to]);
    to.node.above.push([to, from]);
  };
  for (const segment of group.segments.values()) {
    let from = segment.from;
    segment.bends = [];
    for (let rank = from.node.rank + 1; rank < segment.to.node.rank; rank++) {
      const previous = from;
      from = remember(bends, `${segment.value} ${rank}`, () => {
        const bend = { node: { ...newPoint(), rank, above: [], below: [] } };
        ranks[rank].push(bend.node);
        join(previous, bend);
        return bend;
      });
      segment.bends.push(from.node);
    }
    join(from, segment.to);
  }
}

const offsetOf = (end) => (end.port ? end.port.x - end.node.width / 2 : 0);

// Where a node's neighbours pull it. A bend follows other bends most, which keeps skips straight.
function wantedX(node, links) {
  let sum = 0, total = 0;
  for (const [own, other] of links) {
    const weight = node.isPoint === other.node.isPoint ? 8 : 1;
    sum += weight * (other.node.x + offsetOf(other) - offsetOf(own));
    total += weight;
  }
  return total ? sum / total : node.x;
}

// Moves the nodes of a rank as near to where they are wanted as their order and widths allow.
// Neighbours that would overlap are pooled, and move together.
function spread(rank) {
  const pools = [];
  let offset = 0;
  rank.forEach((node, i) => {
    const left = rank[i - 1];
    const gap = left?.isPoint && node.isPoint ? LANE_GAP : NODE_GAP;
    if (left) offset += (left.width + node.width) / 2 + gap;
    node.offset = offset;
    const weight = node.isPoint ? 1 : 6;
    let pool = { sum: weight * (node.wanted - offset), weight, first: i };
    while (pools.length && pools.at(-1).sum / pools.at(-1).weight > pool.sum / pool.weight) {
      const { sum, weight, first } = pools.pop();
      pool = { sum: sum + pool.sum, weight: weight + pool.weight, first };
    }
    pools.push(pool);
  });
  for (let i = rank.length - 1; i >= 0; i--) {
    if (i < pools.at(-1).first) pools.pop();
    rank[i].x = pools.at(-1).sum / pools.at(-1).weight + rank[i].offset;
  }
}

// Sweeps down and up, sorting each rank by its neighbours to undo crossings. The last sweep
// puts each node under its sources, which makes chains straight.
function placeAcross(ranks) {
  for (const rank of ranks) for (const node of rank) node.x = 0;
  const sweep = (order, linksOf, sorts) => {
    for (const rank of order) {
      for (const node of rank) node.wanted = wantedX(node, linksOf(node));
      if (sorts) rank.sort((a, b) => Math.round(a.wanted - b.wanted));
      spread(rank);
    }
  };
  const upwards = [...ranks].reverse();
  for (let i = 0; i < SWEEPS; i++) {
    sweep(ranks, (node) => node.above, true);
    sweep(upwards, (node) => node.below, true);
  }
  sweep(ranks, (node) => node.above, false);
}

// Sets the group's size, and each node's centre `x` and top `y` from the group's corner.
function layOutGroup(group, margins, rankGap) {
  const ranks = rankNodes(group);
  addBends(group, ranks);
  placeAcross(ranks);
  let left = Infinity, right = -Infinity, y = 0;
  ranks.forEach((rank, i) => {
    const height = rank.reduce((most, node) => Math.max(most, node.height), 0);
    for (const node of rank) {
      node.y = y + (height - node.height) / 2;
      [node.rankTop, node.rankBottom] = [y, y + height];
      left = Math.min(left, node.x - node.width / 2);
      right = Math.max(right, node.x + node.width / 2);
    }
    group.height = y;
    y += height + (i === 0 ? margins.top : i === ranks.length - 2 ? margins.bottom : rankGap);
  });
  if (left > right) left = right = 0;
  const needed = right - left + margins.left + margins.right;
  group.width = Math.max(needed, group.width);
  group.height = Math.max(group.height, group.leastHeight);
  for (const port of group.exits.values()) port.y = port.rankTop = port.rankBottom = group.height;
  const shift = margins.left + (group.width - needed) / 2 - left;
  for (const rank of ranks) for (const node of rank) node.x += shift;
  // Ports in the middle keep a chain of groups from drifting sideways.
  for (const ports of [group.entries, group.exits]) {
    if (ports.size === 1) [...ports.values()][0].x = group.width / 2;
  }
}

// `groups` are the open ones, outer first. Every shown node has its `width` and `height`, which for
// an open group are the least that it may have.
function layOut(groups, edges, margins, rankGap) {
  splitEdges(groups, edges);
  for (const group of [...groups].reverse()) {
    group.leastHeight = group.height;
    layOutGroup(group, margins, rankGap);
  }
}
