-- ARGV: version, expiry (3), delta, initial value. Returns the new record.
-- A double cannot hold an i64, so a number is high * BASE + low, both with its sign.
local BASE = 1e9

local function split(text)
  local minus, digits = text:match('^(%-?)(%d+)$')
  local sign = minus == '-' and -1 or 1
  return sign * (tonumber(digits:sub(1, -10)) or 0), sign * tonumber(digits:sub(-9))
end

local function fits(high, low)
  if math.abs(high) ~= 9223372036 then return math.abs(high) < 9223372036 end
  return low >= -854775808 and low <= 854775807
end

local function sum(text, delta)
  local canonical = text == '0' or text:match('^%-?[1-9]%d*$')
  if not (canonical and fits(split(text))) then refuse('KVBAG_NOT_AN_INTEGER') end
  local high, low = split(text)
  local delta_high, delta_low = split(delta)
  high, low = high + delta_high, low + delta_low
  high, low = high + math.floor(low / BASE), low % BASE
  if high < 0 and low > 0 then high, low = high + 1, low - BASE end
  if not fits(high, low) then refuse('KVBAG_OVERFLOW') end
  if high == 0 then return decimal(low) end
  return decimal(high) .. string.format('%09.0f', math.abs(low))
end

local live = read()
local value = live and sum(live.start, ARGV[5]) or ARGV[6]
return write(value, live and live.deadline or deadline_for(2)) .. value
