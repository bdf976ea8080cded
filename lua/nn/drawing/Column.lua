---One connected part of a still picture: the model, or a panel that shows what a block holds.
local Picture = require("nn.drawing.Picture")
local captions = require("nn.drawing.captions")

---@class nn.drawing.Node a box as it is drawn, or a frame
---@field captions nn.drawing.Caption[] the rows of a box; a frame has one
---@field nodes? nn.drawing.Node[] in a frame
---@field items nn.drawing.Item[] for which it stands
---@field frame? nn.drawing.Node around it
---@field arrows nn.drawing.Arrow[] into it
---@field readers integer how many arrows leave it
---@field joined? nn.drawing.Node the box of which it has become a row
---@field [string] any

---@class nn.drawing.Arrow the edges between two nodes
---@field from nn.drawing.Node
---@field edges nn.drawing.Edge[]

---@class nn.drawing.Column
---@field style nn.drawing.Style
---@field is_closed fun(group: nn.drawing.Item): boolean
---@field top nn.drawing.Node the frame around everything
---@field nodes nn.drawing.Node[] the boxes, each after those that it reads
---@field node_of table<nn.drawing.Item, nn.drawing.Node> for each box of the picture
---@field ports table<nn.drawing.Edge, nn.drawing.Node[]?> that an edge passes, outermost first
---@field follows? nn.drawing.Column the panel after which it is set, along the edges
---@field is_tight? boolean sizes are in the boxes, so that the edges can be short
---@field blocks nn.drawing.Item[] the groups that are drawn closed
local Column = {}
Column.__index = Column

local MOST_ROWS = 36

---@param style nn.drawing.Style
---@param is_closed fun(group: nn.drawing.Item): boolean
---@return nn.drawing.Column
local function new(style, is_closed)
  local self = { style = style, is_closed = is_closed, nodes = {}, node_of = {}, blocks = {} }
  self.top, self.ports = { nodes = {} }, {}
  return setmetatable(self, Column)
end

---@param self nn.drawing.Column
---@param frame nn.drawing.Node
---@param caption nn.drawing.Caption
---@param items nn.drawing.Item[]
---@return nn.drawing.Node
local function add_node(self, frame, caption, items)
  local node = { captions = { caption }, items = items, frame = frame, arrows = {}, readers = 0 }
  self.nodes[#self.nodes + 1], frame.nodes[#frame.nodes + 1] = node, node
  for _, item in ipairs(items) do
    for _, box in ipairs(item.boxes) do
      self.node_of[box] = node
    end
  end
  return node
end

---Adds a dot at which each source of a group enters its frame.
---@param self nn.drawing.Column
---@param frame nn.drawing.Node
---@param groups nn.drawing.Item[] of one form
---@param least integer edges that a source must have to get a dot
local function add_ports(self, frame, groups, least)
  local ports = {}
  for _, group in ipairs(groups) do
    local edges_from = {}
    for _, box in ipairs(group.boxes) do
      for _, edge in ipairs(box.edges) do
        edges_from[edge.from] = edges_from[edge.from] or {}
        table.insert(edges_from[edge.from], edge)
      end
    end
    for i, source in ipairs(group.sources) do
      for _, edge in ipairs(#edges_from[source] >= least and edges_from[source] or {}) do
        ports[i] = ports[i] or add_node(self, frame, { look = "port" }, {})
        self.ports[edge] = self.ports[edge] or {}
        table.insert(self.ports[edge], ports[i])
      end
    end
  end
end

local place

---Places the items of several groups of one form, so that each node stands for one of each group.
---@param self nn.drawing.Column
---@param frame nn.drawing.Node
---@param groups nn.drawing.Item[]
local function place_inside(self, frame, groups)
  for position = 1, #groups[1].items do
    local items = {}
    for i, group in ipairs(groups) do
      items[i] = group.items[position]
    end
    place(self, frame, items)
  end
end

---@param self nn.drawing.Column
---@param frame nn.drawing.Node
---@param items nn.drawing.Item[] of one form
---@param repeated? nn.drawing.Item the repeat of which they are the copies
function place(self, frame, items, repeated)
  local first = items[1]
  if first.kind == "repeat" then
    local copies = {}
    for _, item in ipairs(items) do
      table.move(item.items, 1, #item.items, #copies + 1, copies)
    end
    return place(self, frame, copies, first)
  end
  local is_block = first.items and self.is_closed(first)
  local caption = captions.of(items, self.style, is_block, repeated)
  if is_block then self.blocks[#self.blocks + 1] = first end
  if is_block or not first.items then return add_node(self, frame, caption, items) end
  local is_titled = first.kind == "container" and (first.name or not first.is_built_in)
  if repeated or is_titled or self.style.frames_all then
    caption.title = caption.title or "repeated"
    local inner = { captions = { caption }, nodes = {}, frame = frame }
    frame.nodes[#frame.nodes + 1], frame = inner, inner
    -- A skip connection then starts in its own copy, and not before the whole repeat.
    if repeated then add_ports(self, frame, items, 2) end
  end
  place_inside(self, frame, items)
end

---Adds an edge to the arrow between two nodes. Between single modules each edge is an arrow.
---@param from nn.drawing.Node
---@param to nn.drawing.Node
---@param edge nn.drawing.Edge
local function connect(from, to, edge)
  if from == to then return end
  local is_single = #from.items == 1 and #to.items == 1 and to.items[1].edges
  local arrow = not is_single and to.arrows[from]
  if not arrow then
    arrow, from.readers = { from = from, edges = {} }, from.readers + 1
    to.arrows[#to.arrows + 1], to.arrows[from] = arrow, arrow
  end
  arrow.edges[#arrow.edges + 1] = edge
end

---Draws the edges into a box. A badge stands for those from one copy of a repeat to the next.
---@param self nn.drawing.Column
---@param box nn.drawing.Item
---@param depth integer of the group that the column shows; an edge from outside starts at its port
local function connect_box(self, box, depth)
  for _, edge in ipairs(box.edges) do
    local from = edge.group.depth >= depth and self.node_of[edge.from]
    if not from or edge.group.kind ~= "repeat" then
      for _, port in ipairs(self.ports[edge] or {}) do
        if from then connect(from, port, edge) end
        from = port
      end
      connect(assert(from), self.node_of[box], edge)
    end
  end
end

---Places inputs or outputs. Those that a repeat reads or gives, one for each copy, share a box.
---@param self nn.drawing.Column
---@param ends nn.drawing.Item[]
---@param neighbours table<nn.drawing.Item, nn.drawing.Item?> a module next to each
local function place_ends(self, ends, neighbours)
  local lists, list_at = {}, {}
  for _, item in ipairs(ends) do
    local node = self.node_of[neighbours[item]]
    local key = node and node.items[2] and ("%p%s"):format(node, item.name:gsub("%d+", "")) or item
    if not list_at[key] then
      lists[#lists + 1] = {}
      list_at[key] = lists[#lists]
    end
    table.insert(list_at[key], item)
  end
  for _, items in ipairs(lists) do
    add_node(self, self.top, captions.of(items, self.style), items)
  end
end

---The column of the model itself.
---@param picture nn.Picture
---@param boxes nn.drawing.Item[] as `link` gives them
---@param style nn.drawing.Style
---@param is_closed fun(group: nn.drawing.Item): boolean
---@return nn.drawing.Column
function Column.of_model(picture, boxes, style, is_closed)
  local self, neighbours = new(style, is_closed), {}
  place_inside(self, self.top, { picture.root })
  for _, box in ipairs(boxes) do
    for _, edge in ipairs(box.edges) do
      if edge.from.kind == "input" then neighbours[edge.from] = neighbours[edge.from] or box end
      if box.kind == "output" then neighbours[box] = edge.from end
    end
  end
  local modules = self.nodes
  self.nodes = {}
  place_ends(self, picture.inputs, neighbours)
  table.move(modules, 1, #modules, #self.nodes + 1, self.nodes)
  place_ends(self, picture.outputs, neighbours)
  for _, box in ipairs(boxes) do
    connect_box(self, box, 0)
  end
  return self
end

---The panel of all the blocks of one form, with a dot wherever an edge enters or leaves.
---@param blocks nn.drawing.Item[]
---@param leaving table<nn.drawing.Item, nn.drawing.Edge?> the edge that takes each box furthest
---@param style nn.drawing.Style
---@param is_closed fun(group: nn.drawing.Item): boolean
---@return nn.drawing.Column
function Column.of_blocks(blocks, leaving, style, is_closed)
  local self, exits = new(style, is_closed), {}
  local frame = { captions = { captions.of(blocks, style, true) }, nodes = {} }
  self.top.nodes[1] = frame
  add_ports(self, frame, blocks, 1)
  place_inside(self, frame, blocks)
  for _, block in ipairs(blocks) do
    for _, box in ipairs(Picture.boxes_in(block)) do
      local node, last = self.node_of[box], leaving[box]
      connect_box(self, box, block.depth)
      if last and last.group.depth < block.depth then
        exits[node] = exits[node] or add_node(self, frame, { look = "port" }, {})
        connect(node, exits[node], { from = box, size = box.size })
      end
    end
  end
  return self
end

---Makes one box of each chain of modules that nothing enters or leaves on the way.
---@param with_blocks boolean closed blocks become rows too, and the column is tight
function Column:join_chains(with_blocks)
  local function is_row(node)
    local first = node.items[1]
    return first and (first.kind == "module" or with_blocks and first.items)
  end
  local kept = {}
  for _, node in ipairs(self.nodes) do
    for _, arrow in ipairs(node.arrows) do
      arrow.from = arrow.from.joined or arrow.from
    end
    local arrow = #node.arrows == 1 and node.arrows[1]
    local from = arrow and not arrow.edges[1].part and arrow.from
    if
      from
      and from.readers == 1
      and from.frame == node.frame
      and is_row(from)
      and is_row(node)
    then
      table.move(node.captions, 1, #node.captions, #from.captions + 1, from.captions)
      from.readers, node.joined = node.readers, from
    else
      kept[#kept + 1] = node
    end
  end
  self.nodes, self.is_tight = kept, with_blocks
  for _, node in ipairs(with_blocks and kept or {}) do
    local caption = node.captions[1]
    if caption.size and not node.captions[2] then
      caption.detail = caption.detail and caption.detail .. " · " .. caption.size or caption.size
    end
  end
end

---The rows of a box. A long chain shows its two ends.
---@param node nn.drawing.Node
---@return nn.drawing.Caption[]
function Column.rows_of(node)
  local all, half = node.captions, MOST_ROWS / 2
  if #all <= MOST_ROWS + 1 then return all end
  local rows = table.move(all, 1, half, 1, {})
  rows[half + 1] = { title = ("… %d more …"):format(#all - MOST_ROWS) }
  return table.move(all, #all - half + 1, #all, half + 2, rows)
end

---@param node nn.drawing.Node
---@return number width in points, about as Graphviz will make it
---@return number height
local function size_of(node)
  local rows, width = Column.rows_of(node), 0
  for _, row in ipairs(rows) do
    local title, detail = 5.6 * #((row.title or "") .. (row.badge or "")), 4.2 * #(row.detail or "")
    local tag, size = 4.2 * #(row.tag or ""), 5 * #(row.size or "")
    width = math.max(width, rows[2] and title + detail + tag + size or math.max(title, detail, tag))
  end
  local lines = rows[2] and #rows or 1 + (rows[1].detail and 0.8 or 0) + (rows[1].tag and 0.8 or 0)
  return width + 20, 14 * lines + 8
end

---Estimates the size of the drawn column, in points. Graphviz sets boxes in ranks along the edges.
---@param is_sideways boolean whether the edges run across the page
---@return number[] lengths of each rank, with the gap before it
---@return number breadth
function Column:extent(is_sideways)
  local lengths, breadths, ranks, breadth = {}, {}, {}, 0
  for _, node in ipairs(self.nodes) do
    local across, along = size_of(node)
    if is_sideways then
      across, along = along, across + 40
    end
    local gap, rank = 0, 1
    for _, arrow in ipairs(node.arrows) do
      gap = math.max(gap, arrow.from.frame == node.frame and 18 or 30)
      rank = math.max(rank, (ranks[arrow.from] or 0) + 1)
    end
    ranks[node], lengths[rank] =
      rank, math.max(lengths[rank] or 0, gap + along + (self.is_tight and 0 or 9))
    breadths[rank] = (breadths[rank] or 0) + across + 22
    breadth = math.max(breadth, breadths[rank])
  end
  return lengths, breadth
end

return Column
