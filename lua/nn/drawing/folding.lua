---Finds a model's structure in its edges alone, so that a flat graph folds as a nested one does.
---
---A block runs from a fork to the box where its branches meet again, as a residual block does. A
---repeat is a run of equal items, or of equal sequences of them, one after another or side by side.
---Each item gets two numbers. Items with the same `form` have the same types and edges. Those with
---the same `identity` also have the same settings, and names that differ only in their digits.
local Picture = require("nn.drawing.Picture")
local bit = require("bit")
local tablex = require("pl.tablex")

-- These bound the searches, which keeps the time linear in the size of the model.
local MOST_BRANCHES, LARGEST_BLOCK, LONGEST_PERIOD, DEEPEST_BLOCKS = 30, 64, 200, 32

---Below these, a repeat would hide too few modules, and a block is too small to need one.
local FEWEST_SAVED_MODULES, FEWEST_MODULES_TO_TIDY = 4, 13

---@type table<string|integer, integer> the number of each text of this call, and their count at 0
local numbers

---@param text string
---@return integer
local function number_of(text)
  if not numbers[text] then
    numbers[0], numbers[text] = numbers[0] + 1, numbers[0] + 1
  end
  return numbers[text]
end

---@param item nn.drawing.Item
---@return string
local function name_pattern(item)
  return item.name and item.name:gsub("%d+", "0") or ""
end

---@param box nn.drawing.Item
local function classify_box(box)
  local fields = box.numbers or ""
  for _, weight in ipairs(box.weights or {}) do
    fields = fields .. weight.size .. (weight.boxes[2] and "=" or ",")
  end
  box.sources, box.count, box.height = {}, 1, 0
  for i, edge in ipairs(box.edges) do
    box.sources[i] = edge.from
  end
  box.form = number_of(("%s|%d|%s"):format(box.type, #box.edges, box.is_dead))
  box.identity = number_of(
    ("%d|%s|%s|%s|%s"):format(box.form, box.settings, fields, box.is_frozen, name_pattern(box))
  )
end

---For each item, where its sources are: the position of the item that holds each, or the source
---itself if it lies outside.
---@param items nn.drawing.Item[]
---@return (integer|nn.drawing.Item)[][]
local function wiring_of(items)
  local positions, wiring = {}, {}
  for position, item in ipairs(items) do
    positions[item] = position
  end
  for position, item in ipairs(items) do
    wiring[position] = {}
    for i, source in ipairs(item.sources) do
      local holder = source
      while holder and not positions[holder] do
        holder = holder.parent
      end
      wiring[position][i] = positions[holder] or source
    end
  end
  return wiring
end

---Works out a group's `sources`, `form` and `identity` from those of its items.
---@param group nn.drawing.Item
---@return nn.drawing.Item group
local function classify_group(group)
  local forms, identities, outside = { group.type or "" }, {}, {}
  group.sources, group.count, group.height = {}, 0, 0
  for position, sources in ipairs(wiring_of(group.items)) do
    local item = group.items[position]
    for i, source in ipairs(sources) do
      if type(source) == "table" and not outside[source] then
        table.insert(group.sources, source)
        outside[source] = -#group.sources
      end
      sources[i] = outside[source] or source
    end
    forms[position + 1] = item.form .. ":" .. table.concat(sources, ",")
    identities[position], item.parent = item.identity, group
    group.count, group.height = group.count + item.count, math.max(group.height, item.height + 1)
  end
  group.form = number_of(table.concat(forms, " "))
  group.identity =
    number_of(("%d|%s|%s"):format(group.form, table.concat(identities, " "), name_pattern(group)))
  return group
end

-- Repeats

---Whether the items from `at` on equal the `period` items before them, in a run from `first`.
---@param items nn.drawing.Item[]
---@param wiring (integer|nn.drawing.Item)[][]
---@param first integer
---@param at integer
---@param period integer
---@return boolean
local function continues(items, wiring, first, at, period)
  if at + period - 1 > #items then return false end
  for position = at, at + period - 1 do
    if items[position].identity ~= items[position - period].identity then return false end
  end
  for position = at, at + period - 1 do
    for i, source in ipairs(wiring[position]) do
      local earlier = wiring[position - period][i]
      local is_outside, was_outside = type(source) == "table", type(earlier) == "table"
      local was_before = was_outside or earlier < first
      local is_shifted = not (is_outside or was_outside) and source == earlier + period
      local is_shared = was_before and (source == earlier or is_outside and was_outside)
      -- The first of a run reads from before it what the second reads from the first.
      local is_handed_on = was_before and at == first + period and not is_outside
      is_handed_on = is_handed_on and source >= first and source < at
      if not (is_shifted or is_shared or is_handed_on) then return false end
    end
  end
  return true
end

---The run from `first` that covers the most items.
---@param items nn.drawing.Item[]
---@param wiring (integer|nn.drawing.Item)[][]
---@param first integer
---@return integer period
---@return integer times 1 if there is no run
local function longest_run(items, wiring, first)
  local best, most, modules, identity = 1, 1, 0, items[first].identity
  for period = 1, math.min(LONGEST_PERIOD, (#items - first + 1) / 2) do
    modules = modules + items[first + period - 1].count
    local is_multiple = period % best == 0 and period < best * most
    if items[first + period].identity == identity and not is_multiple then
      local times = 1
      while continues(items, wiring, first, first + times * period, period) do
        times = times + 1
      end
      local is_worthwhile = (times - 1) * modules >= FEWEST_SAVED_MODULES
      if is_worthwhile and times * period > best * most then
        best, most = period, times
      end
    end
  end
  return best, most
end

---@param copies nn.drawing.Item[]
---@return nn.drawing.Item
local function repeat_of(copies)
  local group = classify_group({ kind = "repeat", items = copies, is_parallel = true })
  for _, sources in ipairs(wiring_of(copies)) do
    for _, source in ipairs(sources) do
      if type(source) == "number" then group.is_parallel = false end
    end
  end
  return group
end

---@param items nn.drawing.Item[]
---@return nn.drawing.Item[]
local function fold_repeats(items)
  local wiring, folded, first = wiring_of(items), {}, 1
  while items[first] do
    local period, times = longest_run(items, wiring, first)
    local copies = {}
    for at = first, first + (times - 1) * period, period do
      local sequence = period > 1 and table.move(items, at, at + period - 1, 1, {})
      local block = sequence and { kind = "block", items = fold_repeats(sequence) }
      copies[#copies + 1] = block and classify_group(block) or items[at]
    end
    folded[#folded + 1] = times == 1 and items[first] or repeat_of(copies)
    first = first + times * period
  end
  return folded
end

-- Blocks

---For each item, the positions of those that read it.
---@param wiring (integer|nn.drawing.Item)[][]
---@return integer[][]
local function readers_of(wiring)
  local readers = {}
  for position, sources in ipairs(wiring) do
    readers[position] = {}
    for _, source in ipairs(sources) do
      if readers[source] then table.insert(readers[source], position) end
    end
  end
  return readers
end

---Gives each block the box after it, if all blocks of its form are followed by such a box. That
---puts the activation after a residual sum into its block.
---@param items nn.drawing.Item[]
---@return nn.drawing.Item[]
local function absorb_tails(items)
  local wiring, tails, counts, kept = wiring_of(items), {}, {}, {}
  local readers = readers_of(wiring)
  for position, item in ipairs(items) do
    local after, form = items[position + 1], item.form
    local is_tail = readers[position][1] == position + 1 and not readers[position][2]
    local tail = is_tail and not after.items and #after.sources == 1 and after.form
    if item.kind == "block" then
      tails[form] = (tails[form] == nil or tails[form] == tail) and tail
      counts[form] = (counts[form] or 0) + 1
    end
  end
  local open
  for _, item in ipairs(items) do
    table.insert(open and open.items or kept, item)
    if open then classify_group(open) end
    open = not open and tails[item.form] and counts[item.form] > 1 and item or nil
  end
  return kept
end

---@param items nn.drawing.Item[] whose blocks have been found
---@return nn.drawing.Item[]
local function tidy(items)
  return fold_repeats(absorb_tails(items))
end

---Puts each item's sources in the order of their longest way from the start, longest first.
---@param wiring (integer|nn.drawing.Item)[][]
local function sort_by_depth(wiring)
  local depths = {}
  for position, sources in ipairs(wiring) do
    if sources[2] then
      local places = {}
      for place, source in ipairs(sources) do
        places[source] = places[source] or place
      end
      table.sort(sources, function(a, b)
        local depth_a, depth_b = depths[a] or 0, depths[b] or 0
        return depth_a > depth_b or depth_a == depth_b and places[a] < places[b]
      end)
    end
    depths[position] = (depths[sources[1]] or 0) + 1
  end
end

---Sorts items depth first, so that each branch lies in one piece. Long branches go first, which
---keeps a short one, such as the input of a time step, next to what reads it.
---@param items nn.drawing.Item[]
---@return nn.drawing.Item[]
local function depth_first(items)
  local wiring, sorted, visited = wiring_of(items), {}, {}
  sort_by_depth(wiring)
  for last, readers in ipairs(readers_of(wiring)) do
    local stack = { not readers[1] and last or nil }
    while stack[1] do
      local position = assert(stack[#stack])
      visited[position] = (visited[position] or 0) + 1
      local source = wiring[position][visited[position]]
      if not source then
        sorted[#sorted + 1] = items[table.remove(stack)]
      elseif type(source) == "number" and not visited[source] then
        stack[#stack + 1] = source
      end
    end
  end
  return sorted
end

---@class nn.drawing.Search the state of `fold_blocks`, by position
---@field items table<integer, nn.drawing.Item?> a block takes the position of its last item
---@field wiring (integer|nn.drawing.Item)[][]
---@field readers table<integer, integer> how many edges leave each item
---@field is_too_large table<integer, boolean?> its block, and so any around it, is past the limit

---Whether an item at which branches meet only feeds a chain of joins from the side, as a mask feeds
---each layer of a transformer. Those joins make a repeat, and not blocks within blocks.
---@param search nn.drawing.Search
---@param fork integer|nn.drawing.Item
---@param members integer[] those between it and the last join
---@return boolean
local function is_side_input(search, fork, members)
  local joins, last = 0, members[1]
  local following = search.items[last + 1]
  local goes_on = following and following.identity == search.items[last].identity
  for _, member in ipairs(goes_on and { last, last + 1 } or members) do
    local sources = search.wiring[member]
    if sources[2] and tablex.find(sources, fork) then joins = joins + 1 end
  end
  -- The readers of an item outside the group are not counted.
  return joins > 1 and (search.readers[fork] or math.huge) > 2
end

---Walks back from an item, always at the latest of the items that it has reached, until all its
---branches meet. An item that is also read from elsewhere stays outside, as a side input.
---@param search nn.drawing.Search
---@param join integer
---@return integer[]? positions of the block, last first
local function block_ending_at(search, join)
  local reached, branches, edges, members, all = {}, {}, {}, { join }, 0
  local has_other_input = false
  local function reach(source, bits)
    if not branches[source] then reached[#reached + 1] = source end
    branches[source], edges[source] = bit.bor(branches[source] or 0, bits), (edges[source] or 0) + 1
  end
  for i, source in ipairs(search.wiring[join]) do
    all = all + 2 ^ (i - 1)
    reach(source, 2 ^ (i - 1))
  end
  while reached[1] and #members < LARGEST_BLOCK and #reached < LARGEST_BLOCK do
    local latest = 1
    for i, source in ipairs(reached) do
      local rival = reached[latest]
      if type(source) == "number" and (type(rival) == "table" or source > rival) then latest = i end
    end
    local source = table.remove(reached, latest)
    if branches[source] == all then
      local is_chain = (reached[1] or has_other_input) and is_side_input(search, source, members)
      return members[2] and not is_chain and members or nil
    end
    if edges[source] == search.readers[source] then
      search.is_too_large[join] = search.is_too_large[source]
      if search.is_too_large[join] then return nil end
      members[#members + 1] = source
      for _, earlier in ipairs(search.wiring[source]) do
        reach(earlier, branches[source])
      end
    else
      has_other_input = true
    end
  end
  search.is_too_large[join] = #members == LARGEST_BLOCK
  return nil
end

---Replaces the members of a block by one item.
---@param search nn.drawing.Search
---@param members integer[] last first
local function contract(search, members)
  local items, sources, is_listed, join = {}, {}, {}, members[1]
  for _, position in ipairs(members) do
    if search.items[position].height >= DEEPEST_BLOCKS then return end
    is_listed[position] = true
  end
  for i = #members, 1, -1 do
    items[#items + 1], search.items[members[i]] = search.items[members[i]], nil
    for _, source in ipairs(search.wiring[members[i]]) do
      if not is_listed[source] then
        sources[#sources + 1], is_listed[source] = source, true
      elseif search.readers[source] then
        search.readers[source] = search.readers[source] - 1
      end
    end
  end
  local block = classify_group({ kind = "block", items = items })
  if block.count >= FEWEST_MODULES_TO_TIDY then
    block.items = tidy(items)
    classify_group(block)
  end
  search.items[join], search.wiring[join] = block, sources
end

---Inner blocks end earlier than those around them, and so are found first.
---@param items nn.drawing.Item[]
---@return nn.drawing.Item[]
local function fold_blocks(items)
  local search = { items = items, wiring = wiring_of(items), readers = {}, is_too_large = {} }
  local folded = {}
  for position, readers in ipairs(readers_of(search.wiring)) do
    search.readers[position] = #readers
  end
  for join, sources in ipairs(search.wiring) do
    local members = sources[2] and #sources <= MOST_BRANCHES and block_ending_at(search, join)
    if members then contract(search, members) end
  end
  for position = 1, #search.wiring do
    folded[#folded + 1] = items[position]
  end
  return folded
end

-- The whole picture

---Leads the edges into a box past the boxes that only hand on their input.
---@param box nn.drawing.Item
local function bypass(box)
  for _, edge in ipairs(box.edges) do
    local earlier = edge.from.is_bypassed and edge.from.edges[1]
    if earlier then
      edge.from, edge.size = earlier.from, edge.size or earlier.size
      edge.part = earlier.part and earlier.part .. (edge.part or "") or edge.part
    end
  end
  box.is_bypassed = box.passes_on and not box.name and #box.edges == 1
end

local fold_group

---Lists a group's items. Built-in containers without a name give way to what they hold.
---@param group nn.drawing.Item
---@param items nn.drawing.Item[]
---@return nn.drawing.Item[] items
local function gather(group, items)
  for _, item in ipairs(group.items) do
    if not item.items then
      classify_box(item)
      if not item.is_bypassed then items[#items + 1] = item end
    elseif item.is_built_in and not item.name then
      gather(item, items)
    else
      fold_group(item)
      if item.items[1] then items[#items + 1] = classify_group(item) end
    end
  end
  return items
end

---@param group nn.drawing.Item
function fold_group(group)
  local items = tidy(fold_blocks(depth_first(gather(group, {}))))
  -- A group that is one block, with at most a box after it, stands for that block.
  if #items <= 2 and items[1] and items[1].kind == "block" and not (items[2] or {}).items then
    table.insert(items[1].items, items[2])
    items = items[1].items
  end
  group.items = items
end

---Regroups a picture into blocks and repeats.
---@param picture nn.Picture
return function(picture)
  local boxes = Picture.boxes_in(picture.root)
  for _, box in ipairs(table.move(picture.outputs, 1, #picture.outputs, #boxes + 1, boxes)) do
    bypass(box)
    box.parent = nil
  end
  numbers = { [0] = 0 }
  fold_group(picture.root)
  numbers = {}
end
