-- ARGV: version, condition. Returns the number of entries removed, or nil after a conflict.
local condition = ARGV[2]
if condition == 'always' then return remove() end
local live = read()
if not holds(condition, live) then return nil end
return live and remove() or 0
