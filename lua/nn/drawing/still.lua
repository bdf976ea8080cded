---A still picture as DOT. It folds no more than it must to fit a screen.
local Column = require("nn.drawing.Column")
local captions = require("nn.drawing.captions")
local fold = require("nn.drawing.folding")
local native = require("graph.native")

local still = {}

-- Fitting a screen

---A screen of 1920 x 1080 pixels, in points.
local SCREEN_WIDTH, SCREEN_HEIGHT = 1440, 810

local PANEL_MARGIN = 50

---A picture up to this many screens long or broad is still readable when it is scaled down to one.
local READABLE = 1.3

---No model with more modules than this fits.
local MOST_MODULES = 200

---@param direction string
---@return boolean is_sideways
---@return number length that the screen has along the edges
---@return number breadth
local function room_for(direction)
  if direction == "LR" or direction == "RL" then return true, SCREEN_WIDTH, SCREEN_HEIGHT end
  return false, SCREEN_HEIGHT, SCREEN_WIDTH
end

---@class nn.drawing.Sheet columns side by side in stacks, the model's first
---@field direction string
---@field stacks { last: nn.drawing.Column, ranks: integer, breadth: number }[]
---@field lengths number[] of the ranks, which all stacks share
---@field excess number the sheet's length or the model's breadth, as a multiple of the screen's

---@param direction string
---@return nn.drawing.Sheet
local function new_sheet(direction)
  return { direction = direction, stacks = {}, lengths = {}, excess = 0 }
end

---@param lengths number[]
---@param added number[] the lengths of another column
---@param offset integer the ranks before that column
---@return number[] lengths
---@return number total
local function overlaid(lengths, added, offset)
  local result, total = {}, 0
  for rank = 1, math.max(#lengths, offset + #added) do
    result[rank] = math.max(lengths[rank] or 0, added[rank - offset] or 0)
    total = total + result[rank]
  end
  return result, total
end

---Sets a column after an earlier panel if the screen is long enough, or else beside all the others.
---@param sheet nn.drawing.Sheet
---@param column nn.drawing.Column
---@return boolean has_room
local function set_out(sheet, column)
  local is_sideways, most_length, most_breadth = room_for(sheet.direction)
  local lengths, breadth = column:extent(is_sideways)
  local used, chosen = 0, nil
  for i, stack in ipairs(sheet.stacks) do
    local length = select(2, overlaid(sheet.lengths, lengths, stack.ranks))
    local fits = i > 1 and length <= most_length
    used, chosen = used + stack.breadth + PANEL_MARGIN, chosen or fits and stack
  end
  if not chosen then
    if used > 0 and used + breadth > most_breadth * READABLE then return false end
    chosen = { ranks = 0, breadth = 0 }
    table.insert(sheet.stacks, chosen)
  end
  local combined, length = overlaid(sheet.lengths, lengths, chosen.ranks)
  sheet.lengths = combined
  sheet.excess = math.max(sheet.excess, length / most_length, breadth / most_breadth)
  column.follows, chosen.last = chosen.last, column
  chosen.ranks, chosen.breadth = chosen.ranks + #lengths, math.max(chosen.breadth, breadth)
  return true
end

local function never()
  return false
end

-- Choosing what to show

---Folds a picture if the options ask for it, or leave it open and the picture is too large.
---@param picture nn.Picture
---@param options nn.drawing.Settled
---@return nn.drawing.Item[] boxes as `link` gives them
---@return boolean is_folded
function still.fold_if_needed(picture, options)
  local boxes, must_fold = picture:link(), options.fold
  if must_fold == nil and #boxes <= MOST_MODULES then
    local sheet = new_sheet(options.direction)
    set_out(sheet, Column.of_model(picture, boxes, options.new_style(), never))
    must_fold = sheet.excess > 1
  end
  if must_fold == false then return boxes, false end
  fold(picture)
  return picture:link(), true
end

---Finds the forms of group that would be drawn more than once if all were open.
---@param root nn.drawing.Item
---@return table<integer, boolean?> by form
function still.recurring_forms(root)
  local seen, recurs = {}, {}
  local function visit(group)
    local has_box = false
    for _, item in ipairs(group.items) do
      has_box = has_box or not item.items
    end
    -- A group of nothing but groups is better shown by those.
    if has_box and group.kind ~= "repeat" and group.count > 2 then
      recurs[group.form], seen[group.form] = seen[group.form], true
      if recurs[group.form] then return end
    end
    for i = 1, group.kind == "repeat" and 1 or #group.items do
      if group.items[i].items then visit(group.items[i]) end
    end
  end
  for _, item in ipairs(root.items) do
    if item.items then visit(item) end
  end
  return recurs
end

---@param group nn.drawing.Item
---@param lists table<integer, nn.drawing.Item[]>
---@return table<integer, nn.drawing.Item[]> lists of the groups inside, by form
local function groups_by_form(group, lists)
  for _, item in ipairs(group.items) do
    if item.items and item.kind ~= "repeat" then
      lists[item.form] = lists[item.form] or {}
      table.insert(lists[item.form], item)
    end
    if item.items then groups_by_form(item, lists) end
  end
  return lists
end

---@param boxes nn.drawing.Item[]
---@return table<nn.drawing.Item, nn.drawing.Edge?> the edge from each box that leaves most groups
local function furthest_edges(boxes)
  local furthest = {}
  for _, box in ipairs(boxes) do
    for _, edge in ipairs(box.edges) do
      local rival = furthest[edge.from]
      if not rival or edge.group.depth < rival.group.depth then furthest[edge.from] = edge end
    end
  end
  return furthest
end

local TIGHT = { joins_modules = true, joins_blocks = true }

---Ways to draw a folded picture, from the most spacious on.
local ATTEMPTS = {
  {},
  { joins_modules = true },
  TIGHT,
  { joins_modules = true, joins_blocks = true, closes_all = true },
}

---The model, and beside it a panel for each form of block, as far as there is room.
---@param picture nn.Picture
---@param boxes nn.drawing.Item[]
---@param options nn.drawing.Settled
---@return nn.drawing.Column[]
local function folded_columns(picture, boxes, options)
  local recurs, leaving = still.recurring_forms(picture.root), furthest_edges(boxes)
  local groups, best, least = groups_by_form(picture.root, {}), {}, math.huge
  local cannot_fit = #picture.root.items > MOST_MODULES
  for _, attempt in ipairs(cannot_fit and { TIGHT } or ATTEMPTS) do
    if attempt.closes_all and least <= READABLE then break end
    local function is_closed(group)
      local outer = group.parent.kind == "repeat" and group.parent.parent or group.parent
      return recurs[group.form] or attempt.closes_all and outer == picture.root and group.count > 2
    end
    local style, sheet, columns, waiting = options.new_style(), new_sheet(options.direction), {}, {}
    local function add(column)
      if attempt.joins_modules then column:join_chains(attempt.joins_blocks) end
      if not set_out(sheet, column) then return end
      columns[#columns + 1] = column
      for _, block in ipairs(column.blocks) do
        local blocks = groups[block.form]
        if not waiting[blocks] then
          waiting[#waiting + 1], waiting[blocks] = blocks, true
        end
      end
    end
    add(Column.of_model(picture, boxes, style, is_closed))
    for _, blocks in ipairs(waiting) do
      add(Column.of_blocks(blocks, leaving, style, is_closed))
    end
    if sheet.excess * (attempt.closes_all and READABLE or 1) < least then
      best, least = columns, sheet.excess
    end
    if least <= 1 then break end
  end
  return best
end

-- Writing

---@param arrow nn.drawing.Arrow
---@param node nn.drawing.Node its target
---@param is_brief boolean leaves out a size that the source, or another arrow from it, shows
---@return string place
---@return string label
local function arrow_texts(arrow, node, is_brief)
  local places, edges = {}, arrow.edges
  for _, edge in ipairs(node.items[1] and node.items[1].edges and edges or {}) do
    if edge.place and not places[edge.place] then
      places[#places + 1], places[edge.place] = edge.place, true
    end
  end
  local part, size = captions.common(edges, "part"), captions.common(edges, "size")
  local from = arrow.from
  local is_known = from.captions[2] or from.is_sized or not from.items[1] and from.arrows[1]
  if is_brief and is_known and not part then size = nil end
  from.is_sized = from.is_sized or size and not part
  return places[4] and places[1] .. " … " .. places[#places] or table.concat(places, ", "),
    part and size and part .. "  " .. size or part or size or ""
end

---@class nn.drawing.Writer
---@field statements any[][]
---@field count integer of the boxes and frames so far
---@field looks table<string, boolean?> that have been used
---@field colors? nn.drawing.Colors

---@param writer nn.drawing.Writer
---@param node nn.drawing.Node
local function write_box(writer, node)
  local statement, size = { "box", node.number }, nil
  for i, row in ipairs(Column.rows_of(node)) do
    local is_end = row.look == "input" or row.look == "output" or row.look == "port"
    if writer.colors and not is_end then row.fill = writer.colors:fill(row.cost) end
    -- A row shows its size where that changes.
    size, row.size = row.size, row.size ~= size and row.size or nil
    statement[i + 2], writer.looks[row.look or "plain"] = row, true
  end
  table.insert(writer.statements, statement)
end

---@param writer nn.drawing.Writer
---@param frame nn.drawing.Node
local function write_nodes(writer, frame)
  for _, node in ipairs(frame.nodes) do
    writer.count, node.number = writer.count + 1, writer.count + 1
    if node.nodes then
      local caption = node.captions[1]
      caption.fill = not writer.colors and caption.fill and caption.fill .. "70" or nil
      table.insert(writer.statements, { "frame", node.number, caption })
      write_nodes(writer, node)
      table.insert(writer.statements, { "end" })
    elseif not node.joined then
      write_box(writer, node)
    end
  end
end

---Joins the boxes of a column that share weights, unless so many lines would hide the edges.
---@param writer nn.drawing.Writer
---@param column nn.drawing.Column
local function write_ties(writer, column)
  local ties = {}
  for _, weight in ipairs(column.style.shared) do
    local previous
    for _, box in ipairs(weight.boxes) do
      local node = column.node_of[box]
      local number = node and (node.joined or node).number
      local key = previous and number and previous ~= number and previous .. " " .. number
      if key and not ties[key] then
        ties[#ties + 1], ties[key] = { "tie", previous, number }, true
      end
      previous = number or previous
    end
  end
  if #ties <= 8 then table.move(ties, 1, #ties, #writer.statements + 1, writer.statements) end
end

---@param writer nn.drawing.Writer
---@param column nn.drawing.Column
---@param is_folded boolean
local function write_column(writer, column, is_folded)
  write_nodes(writer, column.top)
  for _, node in ipairs(column.nodes) do
    for _, arrow in ipairs(node.arrows) do
      local place, label = arrow_texts(arrow, node, is_folded)
      local kind = column.is_tight and not arrow.edges[1].part and "short_edge" or "edge"
      table.insert(writer.statements, { kind, arrow.from.number, node.number, place, label })
    end
  end
  write_ties(writer, column)
  local earlier = column.follows and column.follows.nodes
  if earlier then
    table.insert(writer.statements, { "order", earlier[#earlier].number, column.nodes[1].number })
  end
end

---@param colors nn.drawing.Colors
---@param columns nn.drawing.Column[]
local function set_scale(colors, columns)
  for _, column in ipairs(columns) do
    for _, node in ipairs(column.nodes) do
      for _, row in ipairs(node.captions) do
        colors:include(row.cost)
      end
    end
  end
end

---@param picture nn.Picture
---@param options nn.drawing.Settled
---@return string dot
function still.dot(picture, options)
  local boxes, is_folded = still.fold_if_needed(picture, options)
  local columns = is_folded and folded_columns(picture, boxes, options)
    or { Column.of_model(picture, boxes, options.new_style(), never) }
  local style = columns[1].style
  local writer = { statements = {}, count = 0, looks = {}, colors = style.colors }
  if style.colors then set_scale(style.colors, columns) end
  for _, column in ipairs(columns) do
    write_column(writer, column, is_folded)
  end
  local is_needed = style.colors or style.shared[1] or writer.looks.frozen
  if options.legend or options.legend == nil and is_needed then
    table.insert(writer.statements, { "legend", 0, unpack(captions.legend(style, writer.looks)) })
  end
  return native.to_dot(writer.statements, nil, options.direction)
end

return still
