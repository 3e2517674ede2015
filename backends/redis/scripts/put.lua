-- ARGV: version, condition, expiry (3), whether to return a conflicting record, value.
-- Returns the new header, or after a conflict a list of at most one record.
local condition, blind = ARGV[2], ARGV[2] == 'always' and ARGV[3] == 'set'
local live = not blind and read()
if not holds(condition, live) then
  return live and ARGV[6] == '1' and { redis.call('GET', key) } or {}
end
return write(ARGV[7], deadline_for(3, live))
