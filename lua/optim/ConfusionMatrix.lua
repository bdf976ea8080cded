local torch = require("torch")

---Counts the predictions for each true class, in `mat[target][prediction]`.
---@class optim.ConfusionMatrix
---@field mat torch.Tensor
---@field nclasses integer
---@field classes any[] their names
---@field valids torch.Tensor each class's recall; NaN if it never occurred
---@field unionvalids torch.Tensor each class's intersection over union
---@field totalValid number the accuracy over all samples
---@field averageValid number the mean of `valids` over the classes that occurred
---@field averageUnionValid number the same of `unionvalids`
local ConfusionMatrix = torch.class("optim.ConfusionMatrix")

---@param format string
---@param ... any
local function fail(format, ...)
  error(("optim.ConfusionMatrix: " .. format):format(...), 0)
end

---@param nclasses integer|any[] the number of classes, or their names
---@param classes? any[]
function ConfusionMatrix:__init(nclasses, classes)
  local count = type(nclasses) == "table" and #nclasses or nclasses --[[@as integer]]
  if type(count) ~= "number" or not (count >= 1 and count % 1 == 0) then
    fail("expected a whole number of classes from 1, got %s", tostring(count))
  end
  self.nclasses, self.classes = count, type(nclasses) == "table" and nclasses or classes or {}
  self.mat = torch.LongTensor(count, count)
  self.valids, self.unionvalids = torch.FloatTensor(count), torch.FloatTensor(count)
  self:zero()
end

---Forgets all samples.
function ConfusionMatrix:zero()
  self.mat:zero()
  self.valids:zero()
  self.unionvalids:zero()
  self.totalValid, self.averageValid, self.averageUnionValid = 0, 0, 0
end

---@param class number
---@param role string
---@param count integer
local function check_class(class, role, count)
  if not (class >= 1 and class <= count and class % 1 == 0) then
    fail("the %s is %.14g, but the classes are 1 to %d", role, class, count)
  end
end

---The class that a number, or a tensor of a class or of scores, stands for.
---@param sample number|torch.Tensor
---@param role string
---@param count integer
---@return number
local function class_of(sample, role, count)
  if type(sample) == "number" then return sample end
  local size = torch.isTensor(sample) and sample:nElement() or 0
  if size == 0 then fail("the %s is not a class or a tensor of scores", role) end
  if size == 1 then return count == 1 and 1 or sample:sum() end
  local scores = sample:squeeze() --[[@as torch.Tensor]]
  if scores:dim() > 1 then fail("the %s holds several samples; use batchAdd", role) end
  return select(2, scores:max(1))[1]
end

---Counts one sample, unless its target is 0 or less.
---@param prediction number|torch.Tensor a class, or a score for each
---@param target number|torch.Tensor the same
function ConfusionMatrix:add(prediction, target)
  local count = self.nclasses
  local row, column = class_of(target, "target", count), class_of(prediction, "prediction", count)
  if row <= 0 then return end
  check_class(row, "target", count)
  check_class(column, "prediction", count)
  local counts = self.mat[row]
  counts[column] = counts[column] + 1
end

---The class of each sample, as a new vector on the host. The argmax runs on the batch's device.
---@param batch torch.Tensor
---@param role string
---@return torch.Tensor
local function classes_of(batch, role)
  local dims = torch.isTensor(batch) and batch:dim() or 0
  if dims ~= 1 and dims ~= 2 then
    fail("the %ss must be a vector of classes or a matrix of scores", role)
  end
  if dims == 2 and batch:size(2) > 1 then batch = select(2, batch:max(2)) end
  return torch.DoubleTensor(batch:size(1)):copy(batch)
end

---@param classes torch.Tensor
---@param role string
---@param count integer
local function check_classes(classes, role, count)
  if torch.floor(classes):clamp(1, count):dist(classes, 1) == 0 then return end
  for i = 1, classes:size(1) do
    check_class(classes[i], role, count)
  end
end

---Counts a batch, except samples whose target is 0 or less. An invalid batch changes no count.
---@param predictions torch.Tensor a vector of classes, or a row of scores for each sample
---@param targets torch.Tensor the same
function ConfusionMatrix:batchAdd(predictions, targets)
  local rows, columns = classes_of(targets, "target"), classes_of(predictions, "prediction")
  if rows:size(1) ~= columns:size(1) then
    fail("got %d predictions for %d targets", columns:size(1), rows:size(1))
  end
  if rows:min() <= 0 then
    local counted = rows:le(0):eq(0)
    if not counted:any() then return end
    rows, columns = rows[counted], columns[counted]
  end
  check_classes(rows, "target", self.nclasses)
  check_classes(columns, "prediction", self.nclasses)
  local cells = columns:add(self.nclasses, rows:add(-1)):long()
  self.mat:view(-1):indexAdd(1, cells, self.mat.new({ 1 }):expandAs(cells))
end

---Brings `valids`, `unionvalids` and the three averages up to date.
function ConfusionMatrix:updateValids()
  local counts = self.mat:double()
  local hits, occurrences = counts:diag(), counts:sum(2):view(-1)
  self.valids:copy(torch.cdiv(hits, occurrences))
  self.unionvalids:copy(torch.cdiv(hits, occurrences + counts:sum(1):view(-1) - hits))
  self.totalValid = hits:sum() / occurrences:sum()
  local absent = occurrences:eq(0)
  local present = self.nclasses - absent:sum()
  self.averageValid = self.valids:double():maskedFill(absent, 0):sum() / present
  self.averageUnionValid = self.unionvalids:double():maskedFill(absent, 0):sum() / present
end

---The counts as fractions of their rows, and the rows' sums.
---@param mat torch.Tensor
---@return torch.Tensor fractions, torch.Tensor occurrences
local function row_fractions(mat)
  local counts = mat:double()
  local occurrences = counts:sum(2)
  return torch.cdiv(counts, torch.cmax(occurrences, 1):expandAs(counts)), occurrences:view(-1)
end

---The false rejection and false acceptance rates: first of every class, with -1 for those that
---never occurred, and then of only the others.
---@return torch.Tensor classFrrs, torch.Tensor classFars, torch.Tensor frrs, torch.Tensor fars
function ConfusionMatrix:farFrr()
  local fractions, occurrences = row_fractions(self.mat)
  local present, hits = occurrences:gt(0), fractions:diag()
  local rejected = torch.mul(hits, -1):add(1):type(torch.getdefaulttensortype())
  local accepted = (fractions:sum(1):view(-1) - hits):div(present:sum() - 1):typeAs(rejected)
  local absent = present:eq(0)
  rejected:maskedFill(absent, -1)
  accepted:maskedFill(absent, -1)
  return rejected, accepted, rejected[present], accepted[present]
end

---Draws the matrix as a grey RGB image, in which a cell's brightness is its fraction of the row.
---@param sortmode? "score"|"occurrence" what orders the classes; by default "score"
---@param _ any Torch7's `display`; there is no window
---@param block? integer the side of a cell in pixels; by default 25
---@return torch.Tensor
function ConfusionMatrix:render(sortmode, _, block)
  local fractions, occurrences = row_fractions(self.mat)
  local key = ({ score = fractions:diag(), occurrence = occurrences })[sortmode or "score"]
  if not key then fail('sortmode is "score" or "occurrence", not %q', tostring(sortmode)) end
  local order, count = select(2, key:sort(1, true)), self.nclasses
  block = block or 25
  local cells = fractions:index(1, order):index(2, order):view(1, count, 1, count, 1)
  local picture = torch.Tensor(3, count, block, count, block)
  picture:copy(cells:expandAs(picture))
  picture:select(3, block):fill(0.1)
  picture:select(5, block):fill(0.1)
  return picture:view(3, count * block, count * block)
end

---@return string
function ConfusionMatrix:__tostring__()
  self:updateValids()
  local cell = "%" .. math.max(8, 1 + #("%d"):format(self.mat:max())) .. "d"
  local names = self.classes and self.classes[1] and self.classes
  local lines = { "ConfusionMatrix:" }
  for class, row in ipairs(self.mat:totable()) do
    for column, count in ipairs(row) do
      row[column] = cell:format(count)
    end
    lines[class + 1] = ("%s[%s]%s  %.3f%% %s"):format(
      class == 1 and "[" or " ",
      table.concat(row),
      class == self.nclasses and "]" or " ",
      self.valids[class] * 100,
      names and ("\t[class: %s]"):format(names[class] or "") or ""
    )
  end
  return table.concat(lines, "\n")
    .. ("\n + average row correct: %s%% "):format(self.averageValid * 100)
    .. ("\n + average rowUcol correct (VOC measure): %s%% "):format(self.averageUnionValid * 100)
    .. ("\n + global correct: %s%%"):format(self.totalValid * 100)
end
