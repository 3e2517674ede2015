-- A key that kvbag did not write. Returns its string and its expiry in Unix milliseconds
-- (-1 for none) as of one moment, or nil.
local value = redis.call('GET', KEYS[1])
return value and { value, redis.call('PEXPIRETIME', KEYS[1]) }
