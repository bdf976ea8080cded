-- One table, as many programs save it.
local data = require("rekindle.data")
local files = require("spec.support.files")

describe("data.csv reads", function()
  local path

  files.scratch(function(folder)
    path = folder .. "/table.csv"
  end)

  local function contents(options)
    local set, rows = data.csv(path, options), {}
    for i = 1, set:size() do
      local input, target = set:get(i)
      rows[i] = input:totable()
      table.insert(rows[i], set.classes and set.classes[target] or target and target[1])
    end
    return rows, set
  end

  local HEAD, BODY = "size,price,kind\n", "1.5,1250,pear\n-2,0.25,apple\n3,7,pear\n"
  local CLEAN = HEAD .. BODY
  local ROWS = { { 1.5, 1250, "pear" }, { -2, 0.25, "apple" }, { 3, 7, "pear" } }
  local GERMAN = CLEAN:gsub(",", ";"):gsub("%.", ",")

  ---The clean file with other spellings of its prices.
  local function prices(first, second, third)
    return (HEAD .. '1.5,"%s",pear\n-2,"%s",apple\n3,"%s",pear\n'):format(first, second, third)
  end

  -- stylua: ignore
  local WITH_HEADER = {
    ["a clean file"] = CLEAN,
    ["a byte order mark and CR LF"] = "\239\187\191" .. CLEAN:gsub("\n", "\r\n"),
    ["CR alone"] = CLEAN:gsub("\n", "\r"),
    ["CR CR LF"] = CLEAN:gsub("\n", "\r\r\n"),
    ["no last line end"] = CLEAN:sub(1, -2),
    ["DOS's end mark"] = CLEAN .. "\26",
    ["UTF-16"] = "\255\254" .. CLEAN:gsub(",", "\t"):gsub(".", "%0\0"),
    ["big-endian UTF-16 without a mark"] = CLEAN:gsub(".", "\0%0"),
    ["UTF-32"] = "\255\254\0\0" .. CLEAN:gsub(".", "%0\0\0\0"),
    ["Windows-1252"] = "Gr\246\223e der Fr\252chte in \128\n" .. GERMAN:gsub("1250", "1\160250"),

    ["semicolons and decimal commas"] = GERMAN,
    ["tabs"] = CLEAN:gsub(",", "\t"),
    ["tabs and decimal commas"] = GERMAN:gsub(";", "\t"),
    ["bars"] = CLEAN:gsub(",", "|"),
    ["aligned columns"] = CLEAN:gsub(",", "   "):gsub("[^\n]+", " %0 "),
    ["Excel's sep line"] = "sep=;\n" .. CLEAN:gsub(",", ";"),
    ["a sep line that names a colon"] = "sep=:\r\n" .. CLEAN:gsub(",", ":"),
    ["quoted cells"] = CLEAN:gsub("[^,\n]+", '"%0"'),
    ["a space before quoted cells"] = CLEAN:gsub("[^,\n]+", ' "%0"'),
    ["single quotes"] = CLEAN:gsub("%a+", "'%0'"),
    ["spaces around cells"] = CLEAN:gsub(",", "\194\160 , "),
    ["blank rows"] = CLEAN:gsub("\n", "\n\n,,\n  \n"),
    ["a delimiter after each row"] = CLEAN:gsub("\n", ",\n"),
    ["a delimiter after each row of data"] = HEAD .. BODY:gsub("\n", ",\n"),
    ["a table that starts at B2"] = ",,,,\n" .. CLEAN:gsub("[^\n]+", ",%0,"),
    ["an empty column between others"] = CLEAN:gsub("(,%a+\n)", ",%1"),

    ["titles above the header"] = 'Fruit, 5" and up\nYear,2024,\n\n' .. CLEAN,
    ["titles that are padded"] = "Fruit,,\nYear,2024,\nBy,Ann,\n,,\n" .. CLEAN,
    ["a title with commas over semicolons"] = "Fruit, fresh\n" .. CLEAN:gsub(",", ";"),
    ["a title as wide as the table"] = "Fruit, fresh, sorted\n\n" .. CLEAN,
    ["more settings than rows"] = ("Gain,12\n"):rep(20) .. "\n" .. CLEAN,
    ["a long preamble of comments"] = ("# run 7, 8, 9\n"):rep(300) .. CLEAN,
    ["comments between rows"] = CLEAN:gsub("apple\n", "%0# new day\n#4,5,pear\n%% x\n// y\n"),
    ["groups above the names"] = "measures,,label\n" .. CLEAN,
    ["units below the names"] = HEAD .. "cm,EUR,\n" .. BODY,
    ["units in brackets"] = HEAD .. "[cm],[cm],[-]\n" .. BODY,
    ["one unit"] = HEAD .. "-,$,\n" .. BODY,
    ["a repeated header"] = CLEAN:gsub("apple\n", "%0\239\187\191" .. HEAD),
    ["a total"] = "size,price,kind\n" .. BODY .. "2.5,1257.25,Total\n",
    ["a note below the table"] = CLEAN .. "\nSource: market hall\nMonday, 3 May\n",
    ["a padded note below the table"] = CLEAN .. "All prices are net,,\n,,\n",

    ["numpy.savetxt's header"] = "# " .. CLEAN,
    ["numpy.savetxt's spaces"] = "# a long line of words\n# " .. CLEAN:gsub(",", " "),
    ["numpy.savetxt's spaces below commas"] = "# " .. HEAD .. BODY:gsub(",", " "),
    ["a header with # and no space"] = "#" .. CLEAN,
    ["pandas's index"] = ",size,price,kind\n0,1.5,1250,pear\n1,-2,0.25,apple\n2,3,7,pear\n",
    ["pandas's index, saved twice"] = ",Unnamed: 0," .. HEAD .. BODY:gsub("[^\n]+", "4,4,%0"),
    ["R's write.csv2"] = '"";"size";"price";"kind"\n'
      .. '"1";1,5;1250;"pear"\n"2";-2;0,25;"apple"\n"3";3;7;"pear"\n',
    ["R's write.table"] = '"size" "price" "kind"\n'
      .. '"4" 1.5 1250 "pear"\n"9" -2 0.25 "apple"\n"2" 3 7 "pear"\n',
    ["R's row names without quotes"] = "size\tprice\tkind\n"
      .. "1\t1.5\t1250\tpear\n2\t-2\t0.25\tapple\n3\t3\t7\tpear\n",
    ["pandas's printed table"] = "   size  price   kind\n"
      .. "0   1.5   1250   pear\n1  -2.0   0.25  apple\n2   3.0      7   pear\n",
    ["psql's table"] = " size | price | kind\n------+-------+-----\n"
      .. BODY:gsub(",", " | ") .. "(3 rows)\n\n",
    ["sqlcmd's table"] = HEAD .. "----,-----,----\n" .. BODY .. "\n(3 rows affected)\n",
    ["mysql's table"] = "+---+---+---+\n| size | price | kind |\n+---+---+---+\n"
      .. BODY:gsub(",", " | "):gsub("[^\n]+", "| %0 |") .. "+---+---+---+\n",
    ["Markdown's table"] = (HEAD .. "---,---,:-\n" .. BODY):gsub(",", "|"):gsub("[^\n]+", "|%0|"),
    ["a code fence"] = "```csv\n" .. CLEAN .. "```\n",

    ["thousands and a true minus"] = prices("1,250", "0.25", "7"):gsub("%-", "−"),
    ["thousands by points"] = GERMAN:gsub("1250", "1.250"),
    ["thousands by apostrophes"] = prices("1’250.00", "0.25", "7"),
    ["dollars"] = prices("$1,250.00", "$0.25", " $ 7 "),
    ["euros"] = GERMAN:gsub(";(%d[%d,]*);", ";%1\194\160€;"),
    ["percentages"] = prices("125000%", "25.0 %", "7"),
    ["exponents"] = prices("1.25E+03", ".25D+00", "+7."),
    ["an accountant's minus"] = CLEAN:gsub("%-2", "(2)"),
    ["a minus after the number"] = CLEAN:gsub("%-2", "2-"),
  }
  for form, text in pairs(WITH_HEADER) do
    it(form, function()
      files.write(path, text)
      assert.same(ROWS, (contents({ target = "kind" })))
      local rows, set = contents({ target = -1 })
      assert.same({ ROWS, { "size", "price" } }, { rows, set.columns })
    end)
  end

  for form, text in pairs({
    ["commas"] = BODY,
    ["semicolons and decimal commas"] = BODY:gsub(",", ";"):gsub("%.", ","),
    ["a sep line"] = "sep=,\n" .. BODY,
    ["a title"] = "Fruit prices\n" .. BODY,
    ["comments"] = "# two words\n# and then five more words\n" .. BODY:gsub(",", " "),
    ["Weka's declarations"] = "% x\n@relation fruit\n@attribute kind {pear,apple}\n@data\n" .. BODY,
  }) do
    it(form .. ", without a header", function()
      files.write(path, text)
      assert.same(ROWS, (contents({ target = -1 })))
    end)
  end

  for _, command in ipairs({ "gzip", "bzip2", "xz" }) do
    it("a file that " .. command .. " compressed", function()
      files.write(path .. ".plain", CLEAN)
      files.shell(command .. " <%s >%s", path .. ".plain", path)
      assert.same(ROWS, (contents({ target = "kind" })))
    end)
  end

  it("the one file of a tar archive", function()
    files.write(path .. ".plain", CLEAN)
    files.shell("tar czPf %s %s", path, path .. ".plain")
    assert.same(ROWS, (contents({ target = "kind" })))
  end)

  for form, case in pairs({
    ["a first row that lacks a value"] = {
      "1,\n3,4\n5,6\n",
      { missing = 0 },
      { 1, 0 },
      { 3, 4 },
      { 5, 6 },
    },
    ["a first row that counts"] = { "1,2,3\n4.5,5.1,6\n", {}, { 1, 2, 3 }, { 4.5, 5.1, 6 } },
    ["a first row of zeros"] = { "0,0,0\n0.5,1.5,2\n", {}, { 0, 0, 0 }, { 0.5, 1.5, 2 } },
    ["years in every row"] = { "1990,1991\n1970,1971\n", {}, { 1990, 1991 }, { 1970, 1971 } },
    ["a name among years"] = { "id,2021,2022\n7,1,5\n8,2,4\n", {}, { 7, 1, 5 }, { 8, 2, 4 } },
    ["a year as the target's name"] = { "2021,2022\n1,5\n", { target = "2021" }, { 5, 1 } },
    ["pandas's bare series"] = { ",0\n0,1.5\n1,2\n", {}, { 1.5 }, { 2 } },
    ["settings as wide as the table"] = {
      "Gain,12\nk,n\n1,2\n3,4\n",
      { target = "n" },
      { 1, 2 },
      { 3, 4 },
    },
    ["numbered columns and a label"] = {
      "0,1,2,label\n5,3,4,a\n",
      { target = -1 },
      { 5, 3, 4, "a" },
    },
    ["a first sample of missing values"] = { "a,b\n,\n3,4\n", { missing = 0 }, { 0, 0 }, { 3, 4 } },
    ["lines to skip"] = { '"Run 5\r\n2,2\r\n1,2\r\n3,4\r\n', { skip = 2 }, { 1, 2 }, { 3, 4 } },
    ["a comment below a short row"] = {
      "1\n# x\n3,4\n5,6\n",
      { missing = 0 },
      { 1, 0 },
      { 3, 4 },
      { 5, 6 },
    },
    ["one column"] = { "Body mass\n1\n2\n", {}, { 1 }, { 2 } },
    ["one column with decimal commas"] = { "t\n21,5\n22\n", {}, { 21.5 }, { 22 } },
    ["one column, given the mark"] = { "21,5\n22,5\n", { decimal = "," }, { 21.5 }, { 22.5 } },
    ["one column with empty cells"] = { 'v\n""\n1\n\n""\n', { missing = 0 }, { 0 }, { 1 }, { 0 } },
    ["a row of missing values"] = {
      "a,b\n1,2\n,\n3,4\n,\n",
      { missing = 0 },
      { 1, 2 },
      { 0, 0 },
      { 3, 4 },
    },
    ["spellings of missing values"] = {
      "a,b,c\n#N/A,None,\\N\n#DIV/0!,-,.\n#WERT!,<NA>,?\n1,2,3\n",
      { missing = 0 },
      { 0, 0, 0 },
      { 0, 0, 0 },
      { 0, 0, 0 },
      { 1, 2, 3 },
    },
    ["the user's spellings"] = {
      "a,b\n1,-999\n2,k.A.\n3,4\n",
      { missing = 0, na = { "-999", "k.A." } },
      { 1, 0 },
      { 2, 0 },
      { 3, 4 },
    },
    ["truth values"] = {
      "t,f,c\nt,WAHR,Yes\nf,FALSCH,no\n",
      { header = true },
      { 1, 1, 1 },
      { 0, 0, 0 },
    },
    ["infinities"] = { "a,b\ninf,-Inf\n", {}, { math.huge, -math.huge } },
    ["India's groups"] = { 'a\n"12,34,567"\n', {}, { 1234567 } },
    ["an accountant's zero"] = { "a,b\n $ -   ,5 €\n$(2),- €\n", {}, { 0, 5 }, { -2, 0 } },
    ["dollars in thousands"] = { 'a,b\n"$52,000",1\n', {}, { 52000, 1 } },
    ["a mark that an ignored column shows"] = { "a;b\n1.250;2,5\n", { ignore = "b" }, { 1250 } },
    ["tabs that align"] = { "1\t2\n3\t\t4\n5\t6\n", {}, { 1, 2 }, { 3, 4 }, { 5, 6 } },
    ["text with spaces"] = { "Item 1\t5\nItem 2\t6\n", { ignore = 1 }, { 5 }, { 6 } },
    ["text that starts with #"] = { "tag,n\n#red,1\n#tan,2\n", { ignore = 1 }, { 1 }, { 2 } },
    ["a column named #"] = { "#,n\n1,5\n2,6\n", { ignore = "#" }, { 5 }, { 6 } },
    ["quotes after backslashes"] = {
      'a,n\n"say \\"hi\\", ok",1\n"5\\"",2\n',
      { ignore = 1 },
      { 1 },
      { 2 },
    },
    ["lone quotes among tabs"] = {
      'a\tn\n"so\t1\nI "do"\t2\n"oh\t3\n',
      { ignore = 1 },
      { 1 },
      { 2 },
      { 3 },
    },
    ["quotes as text"] = { 'a,n\n"so,1\nb",2\n', { ignore = 1, quote = false }, { 1 }, { 2 } },
    ["a longer delimiter"] = { "1::2\n3::4\n", { delimiter = "::" }, { 1, 2 }, { 3, 4 } },
    ["two lines of header"] = { "x\na,b\nmm,mm\n1,2\n", { header = { 2, 3 } }, { 1, 2 } },
    ["a footer of given length"] = {
      "a,b\n1,2\n3,4\n\n9,9\n,\n",
      { footer = 1 },
      { 1, 2 },
      { 3, 4 },
    },
    ["a total above a note"] = {
      "k,n\na,1\nb,2\nTotal,3\n\nBy Ann\n",
      { ignore = 1 },
      { 1 },
      { 2 },
    },
    ["a last sample called mean"] = {
      "k,n\na,1\nmean,5\n",
      { ignore = 1, footer = 0 },
      { 1 },
      { 5 },
    },
    ["classes that only look missing"] = {
      'a,y\n1,None\n2,-\n3,"NA"\n4,mild\n5,mild\n',
      { target = "y" },
      { 1, "None" },
      { 2, "-" },
      { 3, "NA" },
      { 4, "mild" },
      { 5, "mild" },
    },
    ["classes of many digits"] = {
      "a,y\n1,9007199254740993\n2,9007199254740992\n",
      { target = "y", classes = true },
      { 1, "9007199254740993" },
      { 2, 2 ^ 53 },
    },
    ["accents in either form"] = {
      "a,e\204\129\n1,thé\n2,the\204\129\n",
      { target = "é" },
      { 1, "thé" },
      { 2, "thé" },
    },
    ["a given encoding"] = {
      "a,y\n1,\234\238\242\n",
      { target = 2, encoding = "cp1251" },
      { 1, "кот" },
    },
  }) do
    it(form, function()
      files.write(path, case[1])
      assert.same({ unpack(case, 3) }, (contents(case[2])))
    end)
  end
end)
