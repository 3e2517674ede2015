-- Returns the record that was removed, or nil.
if not read() then return nil end
local record = redis.call('GET', key)
remove()
return record
